// Projection of a large batch, where the cache's bandwidth is the limit. Eight lanes follow the same rays
// through different images, so each of their loads is one whole line of the cache. They take neighbouring
// rays together, and load once the pixel that two of them share. The benchmark row `radon-f32` gains from it.
#ifndef KILN_RADON_CUDA_IMAGE_GROUPS_CUH
#define KILN_RADON_CUDA_IMAGE_GROUPS_CUH

#include "kernels/radon/cuda/packs.cuh"

namespace REAL_NAMESPACE {

constexpr unsigned LANES = RADON_IMAGE_GROUP_PACKS, RAYS = RADON_IMAGE_GROUP_RAYS;

DEVICE uint64_t pixels_in_image_group(const radon_problem &problem) {
    return uint64_t{problem.height + RADON_IMAGE_GROUP_BORDER} * (problem.width + RADON_IMAGE_GROUP_BORDER);
}

static __global__ void __launch_bounds__(RADON_THREADS)
    pack_image_groups(real_work work, uint64_t first_block) {
    const radon_problem &problem = work.problem;
    const uint64_t pixels = pixels_in_image_group(problem);
    block_digits block(first_block);
    const uint32_t pixel = block.take(divide_up(pixels, RADON_IMAGE_GROUP_PACKING_PIXELS)) *
                               RADON_IMAGE_GROUP_PACKING_PIXELS +
                           threadIdx.x / LANES,
                   image_group = block.rest();
    if (pixel >= pixels)
        return;
    const uint32_t row = pixel / (problem.width + RADON_IMAGE_GROUP_BORDER) - 1,
                   column = pixel % (problem.width + RADON_IMAGE_GROUP_BORDER) - 1;
    const uint32_t lane = threadIdx.x % LANES;
    static_cast<uint4 *>(work.packed)[(image_group * pixels + pixel) * LANES + lane] =
        row < problem.height && column < problem.width
            ? gather_pack(work, problem.image, image_group * LANES + lane, row, column)
            : make_uint4(0, 0, 0, 0);
}

// Adds one line's samples. `line` starts with its border, and a ray that misses it meets zeros at its end.
template <bool SKIPS_ZEROS, typename Sums>
DEVICE void add_line(Sums (&sums)[RAYS], const radon_ray (&rays)[RAYS], real centred, const char *line,
                     uint32_t length, uint32_t pixel_bytes) {
    uint32_t places[RAYS], least = UINT32_MAX;
    real fractions[RAYS];
#pragma unroll
    for (unsigned i = 0; i < RAYS; i++) {
        const real crossing = radon_crossing(&rays[i], centred);
        const floored before = floor_of(crossing);
        fractions[i] = crossing - before.value;
        places[i] = LESSER(static_cast<uint32_t>(before.integer) + 1, length + 1);
        least = LESSER(least, places[i]);
    }
    if (least > length)
        return;
    auto load = [&](uint32_t place) {
        return *reinterpret_cast<const uint4 *>(line + uint64_t{place} * pixel_bytes);
    };
    // A ray's first pixel is most often the second of the ray before it.
    uint4 pixels[RAYS + 1] = {load(places[0])};
#pragma unroll
    for (unsigned i = 0; i < RAYS; i++)
        pixels[i + 1] = load(places[i] + 1);
#pragma unroll
    for (unsigned i = 0; i < RAYS; i++) {
        sums[i].template add<SKIPS_ZEROS>(Sums::load(&pixels[i + 1], 0), fractions[i]);
        if (i + 1 < RAYS && places[i + 1] != places[i] + 1)
            pixels[i + 1] = load(places[i + 1]);
    }
#pragma unroll
    for (unsigned i = 0; i < RAYS; i++)
        sums[i].template add<SKIPS_ZEROS>(Sums::load(&pixels[i], 0), 1 - fractions[i]);
}

// Takes all the rays through rows, or all through columns.
template <bool SKIPS_ZEROS, typename Sums>
DEVICE void follow(Sums (&sums)[RAYS], const radon_problem &problem, const radon_ray (&rays)[RAYS],
                   const uint4 *image_group, bool through_rows) {
    const uint32_t lines = through_rows ? problem.height : problem.width,
                   length = through_rows ? problem.width : problem.height;
    const uint32_t column_bytes = LANES * sizeof *image_group,
                   row_bytes = (problem.width + RADON_IMAGE_GROUP_BORDER) * column_bytes;
    const auto *start = reinterpret_cast<const char *>(image_group);
    real centred = radon_centred(0, lines);
#pragma unroll 1
    for (uint32_t line = 0; line < lines; line++, centred += 1) {
        start += through_rows ? row_bytes : column_bytes;
        add_line<SKIPS_ZEROS>(sums, rays, centred, start, length, through_rows ? column_bytes : row_bytes);
    }
}

static __global__ void __launch_bounds__(RADON_THREADS, 4 / REAL_WORDS)
    project_image_groups(real_work work, uint64_t first_block) {
    constexpr unsigned RUNS = RADON_IMAGE_GROUP_TILE_DETECTORS / RAYS;
    const radon_problem &problem = work.problem;
    block_digits block(first_block);
    const uint32_t first =
        (block.take(divide_up(problem.detectors, RADON_IMAGE_GROUP_TILE_DETECTORS)) * RUNS +
         threadIdx.x / LANES % RUNS) *
        RAYS;
    const uint32_t angle =
        block.take(divide_up(problem.angle_count, RADON_RAY_TILE_ANGLES)) * RADON_RAY_TILE_ANGLES +
        threadIdx.x / LANES / RUNS;
    // In a fan, some of a thread's rays may cross rows and others columns, so each kind has its own blocks.
    const uint32_t through_rows = block.take(2), image_group = block.rest(), lane = threadIdx.x % LANES;
    if (first >= problem.detectors || angle >= problem.angle_count)
        return;
    const radon_ray *of_angle = rays_of(work, angle);
    const uint32_t last = LESSER(first + RAYS, problem.detectors) - 1;
    // The rays are put in the order in which they cross a line.
    const bool reversed = of_angle[last].middle < of_angle[first].middle;
    auto detector_of = [&](unsigned index) { return first + (reversed ? RAYS - 1 - index : index); };
    const uint4 *packs =
        static_cast<const uint4 *>(work.packed) + image_group * pixels_in_image_group(problem) * LANES + lane;
    radon_ray rays[RAYS];
    bool is_needed = false;
#pragma unroll
    for (unsigned i = 0; i < RAYS; i++) {
        rays[i] = of_angle[LESSER(detector_of(i), last)];
        is_needed |= rays[i].through_rows == through_rows;
    }
    if (!is_needed)
        return;
    one_pack_sums sums[RAYS];
    follow<false>(sums, problem, rays, packs, through_rows);
    if (has_nan(sums)) {
        clear(sums);
        follow<true>(sums, problem, rays, packs, through_rows);
    }
    store_each(sums, [&](const one_pack_sums &one, unsigned index) {
        const uint32_t detector = detector_of(index);
        if (detector <= last && of_angle[detector].through_rows == through_rows)
            one.store(work, problem.sinogram, image_group * LANES + lane, angle, detector,
                      of_angle[detector].length);
    });
}

} // namespace REAL_NAMESPACE

#endif
