// Backprojection. A thread sums a square of pixels, so that no sum needs an atomic, and each bin that it
// loads serves them all.
#include "kernels/radon/cuda/packs.cuh"

constexpr unsigned WARP_WIDTH = 4;

template <unsigned SIDE> struct pixel_square {
    uint32_t first_row, first_column, first_pack;
    // Those past the image's edge repeat the last.
    float rows[SIDE], columns[SIDE], centred_rows[SIDE], centred_columns[SIDE];

    __device__ __forceinline__ pixel_square(const radon_work &work, uint64_t first_block) {
        const radon_problem &problem = work.problem;
        block_digits block(first_block);
        constexpr unsigned WIDTH = SIDE * RADON_SQUARES_ACROSS, HEIGHT = SIDE * RADON_SQUARES_DOWN;
        first_column = block.take(divide_up(problem.width, WIDTH)) * WIDTH +
                       SIDE * (warp_index() * WARP_WIDTH + lane_index() % WARP_WIDTH);
        first_row =
            block.take(divide_up(problem.height, HEIGHT)) * HEIGHT + SIDE * (lane_index() / WARP_WIDTH);
        first_pack = block.rest() * work.packs_per_thread;
#pragma unroll
        for (unsigned i = 0; i < SIDE; i++) {
            const uint32_t row = LESSER(first_row + i, problem.height - 1),
                           column = LESSER(first_column + i, problem.width - 1);
            rows[i] = static_cast<float>(row);
            columns[i] = static_cast<float>(column);
            centred_rows[i] = radon_centred(row, problem.height);
            centred_columns[i] = radon_centred(column, problem.width);
        }
    }
};

struct bin_range {
    int32_t first, last;
};

// The rays that can have a weight for any of the pixels.
template <unsigned SIDE>
DEVICE bin_range rays_near(const pixel_square<SIDE> &square, const radon_work &work, radon_view view) {
    const auto detectors = static_cast<float>(work.problem.detectors);
    // For the rounding in a shadow and in a crossing.
    const float slack =
        5e-7F * (detectors + work.lens.scale * static_cast<float>(work.problem.height + work.problem.width));
    const float to_middle = 0.5F * (SIDE - 1);
    const radon_shadow shadow = radon_square_shadow(&work.lens, view, square.centred_columns[0] + to_middle,
                                                    -(square.centred_rows[0] + to_middle), SIDE);
    const float reach = 1.001F * shadow.reach + slack * shadow.magnification;
    return {static_cast<int32_t>(ceilf(fmaxf(shadow.bin - reach, 0.0F))),
            static_cast<int32_t>(floorf(fminf(shadow.bin + reach, detectors - 1)))};
}

// The weight of linear interpolation, times `peak`.
DEVICE float hat(float distance, float peak) {
    return fmaxf(fmaf(-fabsf(distance), peak, peak), 0.0F);
}

// Each pixel gets the weight that the projection gives it.
template <typename Sums, unsigned SIDE>
DEVICE void add_ray(Sums (&sums)[SIDE * SIDE], const pixel_square<SIDE> &square, const radon_ray &ray,
                    const typename Sums::values &bins) {
    float weights[SIDE][SIDE]; // by line, and by place along it
#pragma unroll
    for (unsigned line = 0; line < SIDE; line++) {
        const float crossing =
            radon_crossing(&ray, ray.through_rows ? square.centred_rows[line] : square.centred_columns[line]);
#pragma unroll
        for (unsigned place = 0; place < SIDE; place++)
            weights[line][place] =
                hat(crossing - (ray.through_rows ? square.columns[place] : square.rows[place]), ray.length);
    }
#pragma unroll
    for (unsigned pixel = 0; pixel < SIDE * SIDE; pixel++)
        sums[pixel].add(bins, ray.through_rows ? weights[pixel / SIDE][pixel % SIDE]
                                               : weights[pixel % SIDE][pixel / SIDE]);
}

template <typename Sums>
DEVICE void add_interpolated(Sums &sums, radon_shadow shadow, const uint4 *line, uint64_t pack_stride,
                             uint32_t detectors) {
    if (!(shadow.bin > -1 && shadow.bin < static_cast<float>(detectors)))
        return;
    const float before = floorf(shadow.bin), weight = shadow.magnification * shadow.magnification;
    const uint4 *bin = line + static_cast<int32_t>(before);
    sums.add(Sums::load(bin, pack_stride), weight * (1 - (shadow.bin - before)));
    sums.add(Sums::load(bin + 1, pack_stride), weight * (shadow.bin - before));
}

template <typename Sums, unsigned SIDE, bool FILTERED>
static __global__ void __launch_bounds__(RADON_SQUARES_DOWN *RADON_SQUARES_ACROSS, SIDE == 1 ? 8 : 4)
    backproject(radon_work work, uint64_t first_block) {
    const radon_problem &problem = work.problem;
    const pixel_square<SIDE> square(work, first_block);
    if (square.first_row >= problem.height || square.first_column >= problem.width)
        return;
    const uint32_t detectors = problem.detectors;
    const uint64_t pack_stride = uint64_t{problem.angle_count} * (detectors + 2);
    const uint4 *line = static_cast<const uint4 *>(work.packed) + square.first_pack * pack_stride + 1;
    Sums sums[SIDE * SIDE];
    for (uint32_t angle = 0; angle < problem.angle_count; angle++, line += detectors + 2) {
        const radon_view view = work.views[angle];
        if constexpr (FILTERED) {
            add_interpolated(
                sums[0],
                radon_shadow_of(&work.lens, view, square.centred_columns[0], -square.centred_rows[0]), line,
                pack_stride, detectors);
        } else {
            const radon_ray *rays = work.rays + uint64_t{angle} * detectors;
            const bin_range near = rays_near(square, work, view);
#pragma unroll 1
            for (int32_t detector = near.first; detector <= near.last; detector++)
                add_ray(sums, square, radon_ray{rays[detector]}, Sums::load(line + detector, pack_stride));
        }
    }
    store_each(sums, [&](const Sums &one, unsigned pixel) {
        const uint32_t row = square.first_row + pixel / SIDE, column = square.first_column + pixel % SIDE;
        if (row < problem.height && column < problem.width)
            one.store(work, problem.image, square.first_pack, row, column, 1.0F);
    });
}

template <bool HALVES> using full_sums = pack_sums<HALVES, RADON_IMAGES_PER_THREAD / (HALVES ? 8 : 4)>;

template <bool HALVES> static auto *adjoint_kernel(const radon_work &work) {
    return work.packs_per_thread == 1 ? backproject<pack_sums<HALVES, 1>, 1, false>
           : work.square_side == 1    ? backproject<full_sums<HALVES>, 1, false>
                                      : backproject<full_sums<HALVES>, 2, false>;
}

void radon_launch_backproject(const void *given, gpu_part part) {
    const radon_work &work = *static_cast<const radon_work *>(given);
    auto *kernel = work.halves ? adjoint_kernel<true>(work) : adjoint_kernel<false>(work);
    if (work.problem.kind == RADON_FBP)
        kernel = work.packs_per_thread == 1 ? backproject<pack_sums<false, 1>, 1, true>
                                            : backproject<full_sums<false>, 1, true>;
    launch(kernel, part.blocks, RADON_SQUARES_DOWN * RADON_SQUARES_ACROSS, part.stream, work,
           part.first_block);
}
