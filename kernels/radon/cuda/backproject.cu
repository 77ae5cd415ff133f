// Backprojection, a thread to a pixel, so that no sum needs an atomic.
#include "kernels/radon/cuda/packs.cuh"

struct pixel_place {
    float row, column, centred_row, centred_column;
};

// Every ray that can have a weight for the pixel is asked for the one that the projection gives it.
template <typename Sums>
DEVICE void add_rays(Sums &sums, const pixel_place &pixel, radon_shadow shadow, const radon_ray *rays,
                     const uint4 *line, uint64_t pack_stride, uint32_t detectors, float slack) {
    const float reach = 1.001F * shadow.reach + slack * shadow.magnification;
    const auto first =
        static_cast<int32_t>(fminf(fmaxf(ceilf(shadow.bin - reach), 0.0F), static_cast<float>(detectors)));
    const auto last = static_cast<int32_t>(
        fmaxf(fminf(floorf(shadow.bin + reach), static_cast<float>(detectors) - 1), -1.0F));
#pragma unroll 1
    for (int32_t detector = first; detector <= last; detector++) {
        const radon_ray ray = rays[detector];
        const float crossing =
            radon_crossing(&ray, ray.through_rows ? pixel.centred_row : pixel.centred_column);
        const float weight = 1 - fabsf(crossing - (ray.through_rows ? pixel.column : pixel.row));
        if (weight > 0)
            sums.add(line + detector, pack_stride, weight * ray.length);
    }
}

template <typename Sums>
DEVICE void add_interpolated(Sums &sums, radon_shadow shadow, const uint4 *line, uint64_t pack_stride,
                             uint32_t detectors) {
    if (!(shadow.bin > -1 && shadow.bin < static_cast<float>(detectors)))
        return;
    const float before = floorf(shadow.bin), weight = shadow.magnification * shadow.magnification;
    const uint4 *bin = line + static_cast<int32_t>(before);
    sums.add(bin, pack_stride, weight * (1 - (shadow.bin - before)));
    sums.add(bin + 1, pack_stride, weight * (shadow.bin - before));
}

template <typename Sums>
static __global__ void __launch_bounds__(RADON_THREADS) backproject(radon_work work, uint64_t first_block) {
    const radon_problem &problem = work.problem;
    block_digits block(first_block);
    const uint32_t column = block.take(divide_up(problem.width, RADON_PIXEL_TILE)) * RADON_PIXEL_TILE +
                            threadIdx.x % RADON_PIXEL_TILE;
    const uint32_t row = block.take(divide_up(problem.height, RADON_PIXEL_TILE)) * RADON_PIXEL_TILE +
                         threadIdx.x / RADON_PIXEL_TILE;
    const uint32_t first_pack = block.rest() * Sums::PACK_COUNT, detectors = problem.detectors;
    if (row >= problem.height || column >= problem.width)
        return;
    const pixel_place pixel = {static_cast<float>(row), static_cast<float>(column),
                               radon_centred(row, problem.height), radon_centred(column, problem.width)};
    // For the rounding in a shadow and in a crossing.
    const float slack = 5e-7F * (static_cast<float>(detectors) +
                                 work.lens.scale * static_cast<float>(problem.height + problem.width));
    const uint64_t pack_stride = uint64_t{problem.angle_count} * (detectors + 2);
    const uint4 *line = static_cast<const uint4 *>(work.packed) + first_pack * pack_stride + 1;
    Sums sums;
    for (uint32_t angle = 0; angle < problem.angle_count; angle++, line += detectors + 2) {
        const radon_shadow shadow =
            radon_shadow_of(&work.lens, work.views[angle], pixel.centred_column, -pixel.centred_row);
        if (problem.kind == RADON_FBP)
            add_interpolated(sums, shadow, line, pack_stride, detectors);
        else
            add_rays(sums, pixel, shadow, work.rays + uint64_t{angle} * detectors, line, pack_stride,
                     detectors, slack);
    }
    sums.store(work, problem.image, first_pack, row, column, 1.0F);
}

void radon_launch_backproject(const void *given, gpu_part part) {
    const radon_work &work = *static_cast<const radon_work *>(given);
    with_sums(work, [&](auto sums) {
        launch(backproject<decltype(sums)>, part.blocks, RADON_THREADS, part.stream, work, part.first_block);
    });
}
