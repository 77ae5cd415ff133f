// A channels-last depthwise layer of stride 1. A thread takes a run of pixels in a row, and slides a row of
// taps along it, so that each value is loaded and widened once for all of those taps. The benchmark rows
// `peer-conv-depthwise-*` gain from it.
#include "kernels/conv/cuda/channel_run.cuh"

constexpr unsigned PIXELS = CONV_PIXEL_RUN;

struct run_place {
    uint32_t image;
    int32_t row, column;
};

DEVICE run_place run_at(uint32_t index, uint32_t height, uint32_t width) {
    const uint32_t across = conv_pixel_runs(width), line = index / across;
    return {line / height, static_cast<int32_t>(line % height),
            static_cast<int32_t>(index % across * PIXELS)};
}

// The thread's channels in a row of pixels, from `from` on. Those outside the tensor are zeros.
template <kiln_dtype DTYPE> struct pixel_row {
    const channel_run<DTYPE, true> &channels;
    uint64_t address, step;
    uint32_t first, width;

    __device__ __forceinline__ pixel_row(const channel_run<DTYPE, true> &own, const strided &tensor,
                                         run_place from, uint32_t height, uint32_t length)
        : channels(own), step(conv_stride_of(&tensor, 3)), first(from.column),
          width(static_cast<uint32_t>(from.row) < height ? length : 0) {
        address = reinterpret_cast<uintptr_t>(tensor.data) +
                  (strided_offset(&tensor, from.image, own.first, 0) + from.row * tensor.strides[2] +
                   from.column * tensor.strides[3]) *
                      sizeof(stored_as<DTYPE>);
    }

    __device__ __forceinline__ bool has(unsigned pixel) const {
        return first + pixel < width;
    }

    template <unsigned COUNT> __device__ __forceinline__ void load(float (&values)[COUNT][WIDTH]) const {
#pragma unroll
        for (unsigned pixel = 0; pixel < COUNT; pixel++)
            channels.load(values[pixel], address + pixel * step, 0, has(pixel));
    }
};

// y, or dx, which is the same sum over dy with the taps reversed.
template <kiln_dtype DTYPE, unsigned TAPS>
static __global__ void __launch_bounds__(CONV_THREADS, 4)
    slide_taps(const __grid_constant__ conv_work work, uint64_t first_block) {
    __shared__ channel_pack<float> weights[CONV_MAX_SLIDING_TAPS * TAPS][LANES];
    const conv_problem &problem = work.problem;
    const conv_axis &down = problem.axes[0], &across = problem.axes[1];
    const bool is_dx = work.pass == CONV_PASS_DX;
    block_digits block(first_block);
    const channel_run<DTYPE, true> channels(problem,
                                            block.take(divide_up(problem.groups, CONV_CHANNELS_PER_BLOCK)));
    const uint32_t team = threadIdx.x / LANES, lane = threadIdx.x % LANES, taps = down.taps * TAPS;
    for (uint32_t tap = team; tap < taps; tap += TEAMS)
#pragma unroll
        for (unsigned i = 0; i < WIDTH; i++)
            weights[is_dx ? taps - 1 - tap : tap][lane].at[i] =
                channels.count > 0
                    ? load_float(problem.w.data, DTYPE,
                                 strided_offset(&problem.w, channels.first + i, 0, tap / TAPS) +
                                     tap % TAPS * problem.w.strides[3])
                    : 0;
    __syncthreads();
    const uint32_t height = is_dx ? down.input : down.output, width = is_dx ? across.input : across.output;
    const int32_t above = is_dx ? down.taps - 1 - down.padding : down.padding,
                  before = is_dx ? across.taps - 1 - across.padding : across.padding;
    const uint32_t first = block.rest() * work.tile_rows;
#pragma unroll 1
    for (uint32_t run = first + team; run < LESSER(first + work.tile_rows, work.rows); run += TEAMS) {
        const run_place place = run_at(run, height, width);
        float sums[PIXELS][WIDTH] = {};
#pragma unroll 1
        for (int32_t row = 0; row < down.taps; row++) {
            float values[PIXELS + TAPS - 1][WIDTH];
            pixel_row<DTYPE>(channels, is_dx ? problem.y : problem.x,
                             {place.image, place.row + row - above, place.column - before},
                             is_dx ? down.output : down.input, is_dx ? across.output : across.input)
                .load(values);
#pragma unroll
            for (unsigned tap = 0; tap < TAPS; tap++) {
                const channel_pack<float> weight = weights[row * TAPS + tap][lane];
#pragma unroll
                for (unsigned at = 0; at < PIXELS * WIDTH; at++)
                    sums[at / WIDTH][at % WIDTH] = fmaf(values[at / WIDTH + tap][at % WIDTH],
                                                        weight.at[at % WIDTH], sums[at / WIDTH][at % WIDTH]);
            }
        }
        ask_for_redo_on_nan(work.trigger, sums);
        float biases[WIDTH];
        channels.load_biases(biases, problem);
        const pixel_row<DTYPE> result(channels, is_dx ? problem.dx : problem.y, place, height, width);
#pragma unroll
        for (unsigned pixel = 0; pixel < PIXELS; pixel++) {
#pragma unroll
            for (unsigned i = 0; i < WIDTH; i++)
                sums[pixel][i] += biases[i];
            if (result.has(pixel))
                channels.store(sums[pixel], result.address + pixel * result.step, 0);
        }
    }
}

template <kiln_dtype DTYPE> DEVICE void add_gradients(float (&sums)[WIDTH], const pixel_row<DTYPE> &of_dy) {
    float gradients[PIXELS][WIDTH];
    of_dy.load(gradients);
#pragma unroll
    for (unsigned at = 0; at < PIXELS * WIDTH; at++)
        sums[at % WIDTH] += gradients[at / WIDTH][at % WIDTH];
}

// Past the row's end an inf in x is no term. A whole run needs no such test, and all its loads overlap.
template <bool IS_WHOLE, unsigned TAPS, kiln_dtype DTYPE>
DEVICE void add_products(float (&sums)[TAPS][WIDTH], const pixel_row<DTYPE> &of_dy,
                         const pixel_row<DTYPE> &of_x) {
    float gradients[PIXELS][WIDTH], values[PIXELS + TAPS - 1][WIDTH];
    of_dy.load(gradients);
    of_x.load(values);
#pragma unroll
    for (unsigned pixel = 0; pixel < PIXELS; pixel++)
#pragma unroll
        for (unsigned at = 0; at < TAPS * WIDTH; at++) {
            const float value = IS_WHOLE || of_dy.has(pixel) ? values[pixel + at / WIDTH][at % WIDTH] : 0;
            sums[at / WIDTH][at % WIDTH] =
                fmaf(value, gradients[pixel][at % WIDTH], sums[at / WIDTH][at % WIDTH]);
        }
}

// A block sums one split for one row of dw's taps. The row after the last is db.
template <kiln_dtype DTYPE, unsigned TAPS>
static __global__ void __launch_bounds__(CONV_THREADS, 4)
    slide_pixels(const __grid_constant__ conv_work work, uint64_t first_block) {
    const conv_problem &problem = work.problem;
    const conv_axis &down = problem.axes[0], &across = problem.axes[1];
    block_digits block(first_block);
    const uint32_t tile = block.take(divide_up(problem.groups, CONV_CHANNELS_PER_BLOCK));
    const auto row = static_cast<int32_t>(block.take(down.taps + 1));
    const channel_run<DTYPE, true> channels(problem, tile);
    const uint32_t runs = problem.images * down.output * conv_pixel_runs(across.output),
                   each = divide_up(runs, work.parts), first = block.rest() * each,
                   end = row < down.taps || problem.wants_db ? LESSER(first + each, runs) : 0;
    float sums[TAPS][WIDTH] = {};
#pragma unroll 1
    for (uint32_t run = first + threadIdx.x / LANES; run < end; run += TEAMS) {
        const run_place place = run_at(run, down.output, across.output);
        const pixel_row<DTYPE> of_dy(channels, problem.y, place, down.output, across.output);
        const pixel_row<DTYPE> of_x(
            channels, problem.x, {place.image, place.row + row - down.padding, place.column - across.padding},
            down.input, across.input);
        if (row == down.taps)
            add_gradients(sums[0], of_dy);
        else if (of_dy.has(PIXELS - 1))
            add_products<true>(sums, of_dy, of_x);
        else
            add_products<false>(sums, of_dy, of_x);
    }
    store_partials(sums, work, tile, row * TAPS, block.rest());
}

template <kiln_dtype DTYPE, unsigned TAPS> static auto *kernel_of(const conv_work &work) {
    return work.pass == CONV_PASS_DW ? slide_pixels<DTYPE, TAPS> : slide_taps<DTYPE, TAPS>;
}

template <kiln_dtype DTYPE> static auto *kernel_of(const conv_work &work) {
    const int32_t taps = work.problem.axes[1].taps;
    return taps == 3   ? kernel_of<DTYPE, 3>(work)
           : taps == 5 ? kernel_of<DTYPE, 5>(work)
                       : kernel_of<DTYPE, 7>(work);
}

void conv_launch_depthwise_sliding(const void *given, gpu_part part) {
    const conv_work &work = *static_cast<const conv_work *>(given);
    const kiln_dtype dtype = work.problem.x.dtype;
    launch(dtype == KILN_F32   ? kernel_of<KILN_F32>(work)
           : dtype == KILN_F16 ? kernel_of<KILN_F16>(work)
                               : kernel_of<KILN_BF16>(work),
           part.blocks, CONV_THREADS, part.stream, work, part.first_block);
}
