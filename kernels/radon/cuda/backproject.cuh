// Backprojection. A thread sums a square of pixels, so that no sum needs an atomic, and each bin that it
// loads serves them all.
#ifndef KILN_RADON_CUDA_BACKPROJECT_CUH
#define KILN_RADON_CUDA_BACKPROJECT_CUH

#include "kernels/radon/cuda/packs.cuh"

namespace REAL_NAMESPACE {

constexpr unsigned WARP_WIDTH = 4;

template <unsigned SIDE> struct pixel_square {
    uint32_t first_row, first_column, first_pack;
    real x, y, tile_x,
        tile_y; // the middles of the square and of its block, from the image's, with y downwards
    // Rows and columns past the image's edge repeat the last.
    real rows[SIDE], columns[SIDE], centred_rows[SIDE], centred_columns[SIDE];

    __device__ __forceinline__ pixel_square(const real_work &work, uint64_t first_block) {
        const radon_problem &problem = work.problem;
        block_digits block(first_block);
        constexpr unsigned WIDTH = SIDE * RADON_SQUARES_ACROSS, HEIGHT = SIDE * RADON_SQUARES_DOWN;
        const uint32_t left = block.take(divide_up(problem.width, WIDTH)) * WIDTH,
                       top = block.take(divide_up(problem.height, HEIGHT)) * HEIGHT;
        first_column = left + SIDE * (warp_index() * WARP_WIDTH + lane_index() % WARP_WIDTH);
        first_row = top + SIDE * (lane_index() / WARP_WIDTH);
        x = radon_centred(first_column, problem.width) + 0.5F * (SIDE - 1);
        y = radon_centred(first_row, problem.height) + 0.5F * (SIDE - 1);
        tile_x = radon_centred(left, problem.width) + 0.5F * (WIDTH - 1);
        tile_y = radon_centred(top, problem.height) + 0.5F * (HEIGHT - 1);
        first_pack = block.rest() * work.packs_per_thread;
#pragma unroll
        for (unsigned i = 0; i < SIDE; i++) {
            const uint32_t row = LESSER(first_row + i, problem.height - 1),
                           column = LESSER(first_column + i, problem.width - 1);
            rows[i] = static_cast<real>(row);
            columns[i] = static_cast<real>(column);
            centred_rows[i] = radon_centred(row, problem.height);
            centred_columns[i] = radon_centred(column, problem.width);
        }
    }

    template <typename Sums>
    __device__ __forceinline__ void store(Sums (&sums)[SIDE * SIDE], const real_work &work) const {
        store_each(sums, [&](const Sums &one, unsigned pixel) {
            const uint32_t row = first_row + pixel / SIDE, column = first_column + pixel % SIDE;
            if (row < work.problem.height && column < work.problem.width)
                one.store(work, work.problem.image, first_pack, row, column, 1.0F);
        });
    }
};

struct bin_range {
    int32_t first, last;
};

// The rays that can have a weight for any of the pixels.
template <unsigned SIDE>
DEVICE bin_range rays_near(const pixel_square<SIDE> &square, const real_work &work, radon_view view) {
    const auto detectors = static_cast<real>(work.problem.detectors);
    // The slack allows for the rounding in a footprint and in a crossing.
    const real slack =
        5e-7F * (detectors + work.fan.scale * static_cast<real>(work.problem.height + work.problem.width));
    const radon_footprint footprint = radon_square_footprint(&work.fan, view, square.x, -square.y, SIDE);
    const real reach = 1.001F * footprint.reach + slack * footprint.magnification;
    return {static_cast<int32_t>(real_ceil(real_max(footprint.bin - reach, 0.0F))),
            static_cast<int32_t>(real_floor(real_min(footprint.bin + reach, detectors - 1)))};
}

// The weight of linear interpolation, times `peak`.
DEVICE real hat(real distance, real peak) {
    return real_max(real_fma(-real_abs(distance), peak, peak), 0.0F);
}

// Each pixel gets the weight that the projection gives it.
template <bool SKIPS_ZEROS, typename Sums, unsigned SIDE>
DEVICE void add_ray(Sums (&sums)[SIDE * SIDE], const pixel_square<SIDE> &square, const radon_ray &ray,
                    const typename Sums::values &bins) {
    real weights[SIDE][SIDE]; // by line, and by place along it
#pragma unroll
    for (unsigned line = 0; line < SIDE; line++) {
        const real crossing =
            radon_crossing(&ray, ray.through_rows ? square.centred_rows[line] : square.centred_columns[line]);
#pragma unroll
        for (unsigned place = 0; place < SIDE; place++)
            weights[line][place] =
                hat(crossing - (ray.through_rows ? square.columns[place] : square.rows[place]), ray.length);
    }
#pragma unroll
    for (unsigned pixel = 0; pixel < SIDE * SIDE; pixel++)
        sums[pixel].template add<SKIPS_ZEROS>(bins, ray.through_rows ? weights[pixel / SIDE][pixel % SIDE]
                                                                     : weights[pixel % SIDE][pixel / SIDE]);
}

template <bool SKIPS_ZEROS, typename Sums>
DEVICE void add_interpolated(Sums &sums, radon_footprint footprint, const uint4 *line, uint64_t pack_stride,
                             uint32_t bins) {
    if (!(footprint.bin > -1 && footprint.bin < static_cast<real>(bins)))
        return;
    const real before = real_floor(footprint.bin), weight = footprint.magnification * footprint.magnification;
    const uint4 *bin = line + static_cast<int32_t>(before);
    sums.template add<SKIPS_ZEROS>(Sums::load(bin, pack_stride), weight * (1 - (footprint.bin - before)));
    sums.template add<SKIPS_ZEROS>(Sums::load(bin + 1, pack_stride), weight * (footprint.bin - before));
}

template <bool SKIPS_ZEROS, bool FILTERED, typename Sums, unsigned SIDE>
DEVICE void add_views(Sums (&sums)[SIDE * SIDE], const pixel_square<SIDE> &square, const real_work &work) {
    const uint32_t bins = work.problem.bins, angles = work.problem.angle_count;
    const uint64_t pack_stride = uint64_t{angles} * (bins + 2);
    const uint4 *line = line_of(work, square.first_pack, 0);
    const radon_ray *rays = rays_of(work, 0);
    const radon_view *next_view = views_of(work);
    for (uint32_t left = angles; left > 0; left--, line += bins + 2) {
        const radon_view view = *next_view++;
        if constexpr (FILTERED) {
            add_interpolated<SKIPS_ZEROS>(
                sums[0],
                radon_footprint_of(&work.fan, view, square.centred_columns[0], -square.centred_rows[0]), line,
                pack_stride, bins);
        } else {
            const bin_range near = rays_near(square, work, view);
#pragma unroll 1
            for (int32_t detector = near.first; detector <= near.last; detector++)
                add_ray<SKIPS_ZEROS>(sums, square, radon_ray{rays[detector]},
                                     Sums::load(line + detector, pack_stride));
            rays += bins;
        }
    }
}

template <typename Sums, unsigned SIDE, bool FILTERED>
static __global__ void __launch_bounds__(RADON_SQUARES_DOWN *RADON_SQUARES_ACROSS,
                                         (SIDE == 1 ? 8 : 4) / REAL_WORDS)
    backproject(real_work work, uint64_t first_block) {
    const radon_problem &problem = work.problem;
    const pixel_square<SIDE> square(work, first_block);
    if (square.first_row >= problem.height || square.first_column >= problem.width)
        return;
    Sums sums[SIDE * SIDE];
    add_views<false, FILTERED>(sums, square, work);
    if (has_nan(sums)) {
        clear(sums);
        add_views<true, FILTERED>(sums, square, work);
    }
    square.store(sums, work);
}

template <bool HALVES> static auto *adjoint_kernel(const radon_work &work) {
    if (work.packs_per_thread == 1)
        return work.square_side == 1 ? backproject<pack_sums<HALVES, 1>, 1, false>
                                     : backproject<pack_sums<HALVES, 1>, 2, false>;
    return work.square_side == 1 ? backproject<full_sums<HALVES>, 1, false>
                                 : backproject<full_sums<HALVES>, 2, false>;
}

static void launch_backproject(const void *given, gpu_part part) {
    const radon_work &work = *static_cast<const radon_work *>(given);
    auto *kernel = adjoint_kernel<false>(work);
    if (work.halves)
        kernel = adjoint_kernel<HAS_HALVES>(work);
    if (work.problem.kind == RADON_FBP)
        kernel = work.packs_per_thread == 1 ? backproject<one_pack_sums, 1, true>
                                            : backproject<full_sums<false>, 1, true>;
    launch_part(kernel, RADON_SQUARES_DOWN * RADON_SQUARES_ACROSS, given, part);
}

} // namespace REAL_NAMESPACE

#endif
