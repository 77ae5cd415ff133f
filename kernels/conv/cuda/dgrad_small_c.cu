// dx (dgrad) where x has few channels, as in a first layer. All phases become columns of one GEMM, which is
// still too narrow for tiles. So a thread sums every column for a vertical strip of cells, and each value of
// dy that it loads serves several. A block's warps divide the taps and filters of the same strips among them,
// and then add their sums in a fixed order. The benchmark row `conv-stem-f32` gains from it.
#include "kernels/conv/cuda/coords.cuh"

constexpr unsigned WARPS = CONV_THREADS / WARP, TAPS = 4; // down a strip, at a time
static_assert(CONV_STRIPS_PER_BLOCK == WARP, "a lane has a strip");

struct strip_place {
    uint32_t group, image;
    int32_t down, across; // its first cell
    bool exists;
};

// A warp's share is up to TAPS taps of each phase, one below the other, for every `filter_step`th filter.
struct share {
    int32_t first_tap_down, tap_across;
    uint32_t taps_down, first_filter, filter_step;
};

DEVICE conv_extent columns_of(const conv_problem &problem) {
    return conv_extent_of(problem.channels, problem.axes[0].stride, problem.axes[1].stride);
}

// Loads what a share needs, filter after filter: dy along the strip, and this lane's part of the weights.
template <typename Stored, unsigned COLUMNS> struct strip_loader {
    static constexpr unsigned VALUES = CONV_STRIP_CELLS(COLUMNS) + TAPS - 1,
                              WEIGHTS = (TAPS * COLUMNS + WARP - 1) / WARP;
    uint64_t value_address, weight_addresses[WEIGHTS];
    uint32_t has_values = 0; // a bit for each
    bool has_weight[WEIGHTS];
    Stored values[VALUES] = {}, weights[WEIGHTS] = {};

    __device__ __forceinline__ strip_loader(const conv_problem &problem, const strip_place &strip,
                                            const share &own) {
        const conv_axis &down = problem.axes[0], &across = problem.axes[1];
        const uint32_t filter = strip.group * problem.filters + own.first_filter;
        const int32_t top = strip.down + down.padding / down.stride - own.first_tap_down - int32_t{TAPS - 1},
                      x = strip.across + across.padding / across.stride - own.tap_across;
        value_address = conv_origin_of(&problem.y, 1, filter, top, x).offset +
                        strip.image * conv_stride_of(&problem.y, 0);
        for (unsigned i = 0; i < VALUES; i++)
            has_values |= uint32_t{strip.exists && lies_within({0, top + static_cast<int32_t>(i), x},
                                                               down.output, across.output)}
                          << i;
#pragma unroll
        for (unsigned i = 0; i < WEIGHTS; i++) {
            const unsigned entry = i * WARP + lane_index();
            const conv_coord tap =
                conv_origin_of(&problem.w, 0, filter,
                               (own.first_tap_down + static_cast<int32_t>(entry / COLUMNS)) * down.stride,
                               own.tap_across * across.stride) +
                coord_at(conv_increments_of(&problem.w, 1, 1, 1),
                         split(columns_of(problem), entry % COLUMNS));
            weight_addresses[i] = tap.offset;
            has_weight[i] =
                entry % COLUMNS < columns_of(problem).count && lies_within(tap, down.taps, across.taps);
        }
    }

    // A value or a weight that is out of bounds is so for every filter, and stays 0.
    __device__ __forceinline__ void fetch(const conv_problem &problem, uint32_t filter_step) {
        uint64_t address = value_address;
#pragma unroll
        for (unsigned i = 0; i < VALUES; i++, address += problem.y.strides[2] * sizeof(Stored))
            if (has_values & 1U << i)
                values[i] = *at_address<const Stored>(address);
        value_address += filter_step * sizeof(Stored) * problem.y.strides[1];
#pragma unroll
        for (unsigned i = 0; i < WEIGHTS; i++) {
            if (has_weight[i])
                weights[i] = *at_address<const Stored>(weight_addresses[i]);
            weight_addresses[i] += filter_step * sizeof(Stored) * problem.w.strides[0];
        }
    }
};

template <typename Stored, unsigned COLUMNS, unsigned CELLS>
DEVICE void add_share(const conv_problem &problem, const strip_place &strip, const share &own,
                      float (&sums)[CELLS][COLUMNS]) {
    using Loader = strip_loader<Stored, COLUMNS>;
    __shared__ float4 all_weights[WARPS][Loader::WEIGHTS * WARP / 4];
    float4 *weights = all_weights[warp_index()];
    Loader loader(problem, strip, own);
    if (own.first_filter < problem.filters)
        loader.fetch(problem, own.filter_step);
#pragma unroll 1
    for (uint32_t filter = own.first_filter; filter < problem.filters; filter += own.filter_step) {
        float values[Loader::VALUES];
#pragma unroll
        for (unsigned i = 0; i < Loader::VALUES; i++)
            values[i] = widen(loader.values[i], problem.y.dtype);
        __syncwarp();
#pragma unroll
        for (unsigned i = 0; i < Loader::WEIGHTS; i++)
            reinterpret_cast<float *>(weights)[i * WARP + lane_index()] =
                widen(loader.weights[i], problem.w.dtype);
        __syncwarp();
        if (filter + own.filter_step < problem.filters)
            loader.fetch(problem, own.filter_step);
#pragma unroll
        for (unsigned tap = 0; tap < TAPS; tap++) {
            if (tap >= 2 && tap >= own.taps_down)
                break;
#pragma unroll
            for (unsigned column = 0; column < COLUMNS; column += 4) {
                const float4 quad = weights[(tap * COLUMNS + column) / 4];
                const float four[] = {quad.x, quad.y, quad.z, quad.w};
#pragma unroll
                for (unsigned j = 0; j < 4; j++)
#pragma unroll
                    for (unsigned cell = 0; cell < CELLS; cell++)
                        sums[cell][column + j] =
                            fmaf(values[cell + TAPS - 1 - tap], four[j], sums[cell][column + j]);
            }
        }
    }
}

template <typename Stored, unsigned COLUMNS, unsigned CELLS>
DEVICE void store_strips(const conv_problem &problem, const strip_place &strip,
                         const float (&sums)[CELLS][COLUMNS]) {
    __shared__ float parts[WARPS][CELLS / 2][COLUMNS][WARP];
    const conv_axis &down = problem.axes[0], &across = problem.axes[1];
    conv_coord corner = conv_origin_of(&problem.dx, 1, strip.group * problem.channels,
                                       strip.down * down.stride - down.padding % down.stride,
                                       strip.across * across.stride - across.padding % across.stride);
    corner.offset += strip.image * conv_stride_of(&problem.dx, 0);
#pragma unroll
    for (unsigned first = 0; first < CELLS; first += CELLS / 2) {
#pragma unroll
        for (unsigned i = 0; i < CELLS / 2 * COLUMNS; i++)
            parts[warp_index()][i / COLUMNS][i % COLUMNS][lane_index()] =
                sums[first + i / COLUMNS][i % COLUMNS];
        __syncthreads();
#pragma unroll 1
        for (unsigned column = warp_index(); strip.exists && column < columns_of(problem).count;
             column += WARPS) {
            const conv_coord top = corner + coord_at(conv_increments_of(&problem.dx, 1, 1, 1),
                                                     split(columns_of(problem), column));
#pragma unroll
            for (unsigned cell = 0; cell < CELLS / 2; cell++) {
                const conv_coord place =
                    top + coord_at(conv_increments_of(&problem.dx, 1, down.stride, 0), {0, first + cell, 0});
                float total = 0;
                for (const auto &part : parts)
                    total += part[cell][column][lane_index()];
                if (!lies_within(place, down.input, across.input))
                    continue;
                if constexpr (sizeof(Stored) == sizeof total)
                    *at_address<Stored>(place.offset) = total;
                else
                    *at_address<Stored>(place.offset) = half_of_float(total, problem.dx.dtype);
            }
        }
        __syncthreads();
    }
}

template <typename Stored, unsigned COLUMNS>
static __global__ void __launch_bounds__(CONV_THREADS, 3) sum_strips(conv_work work, uint64_t first_block) {
    constexpr unsigned CELLS = CONV_STRIP_CELLS(COLUMNS);
    const conv_problem &problem = work.problem;
    const conv_axis &down = problem.axes[0], &across = problem.axes[1];
    block_digits block(first_block);
    const uint32_t row = block.take(divide_up(work.rows, WARP)) * WARP + lane_index();
    const digits index =
        split({work.rows, (conv_cells(&down) + CELLS - 1) / CELLS, conv_cells(&across)}, row);
    const strip_place strip = {block.rest(), index.outer, static_cast<int32_t>(index.down * CELLS),
                               static_cast<int32_t>(index.across), row < work.rows};

    // The filters are divided only as far as is needed to give all warps equally many shares.
    const uint32_t taps_down = (down.taps + down.stride - 1) / down.stride,
                   taps_across = (across.taps + across.stride - 1) / across.stride,
                   runs = (taps_down + TAPS - 1) / TAPS * taps_across,
                   filter_step = runs % 4 == 0   ? 1
                                 : runs % 2 == 0 ? 2
                                                 : 4;
    float sums[CELLS][COLUMNS] = {};
#pragma unroll 1
    for (uint32_t turn = 0; turn < runs / (WARPS / filter_step); turn++) {
        const uint32_t run = turn * (WARPS / filter_step) + warp_index() / filter_step;
        const uint32_t first_tap = run / taps_across * TAPS;
        add_share<Stored>(problem, strip,
                          {static_cast<int32_t>(first_tap), static_cast<int32_t>(run % taps_across),
                           taps_down - first_tap, warp_index() % filter_step, filter_step},
                          sums);
    }
    store_strips<Stored>(problem, strip, sums);
    ask_for_redo_on_nan(work.trigger, sums);
}

template <unsigned COLUMNS> static void launch_strips(const conv_work &work, gpu_part part) {
    launch(work.mode == CONV_HALVES ? sum_strips<uint16_t, COLUMNS> : sum_strips<float, COLUMNS>, part.blocks,
           CONV_THREADS, part.stream, work, part.first_block);
}

void conv_launch_dgrad_small_c(const void *given, gpu_part part) {
    const conv_work &work = *static_cast<const conv_work *>(given);
    (work.columns <= 4    ? launch_strips<4>
     : work.columns <= 12 ? launch_strips<12>
                          : launch_strips<CONV_DGRAD_SMALL_C_COLUMNS>)(work, part);
}
