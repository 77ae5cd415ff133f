// Projection, with one thread for each ray. A block's rays are neighbours and cross the lines together, so
// they find most of their pixels in the cache. A warp takes a few detectors of each of the block's angles.
#ifndef KILN_RADON_CUDA_PROJECT_CUH
#define KILN_RADON_CUDA_PROJECT_CUH

#include "kernels/radon/cuda/packs.cuh"

namespace REAL_NAMESPACE {

constexpr unsigned TILE = RADON_PACKING_TILE, TILE_STEP = RADON_THREADS / TILE;
constexpr unsigned WARP_DETECTORS = WARP / RADON_RAY_TILE_ANGLES, LINES_AT_ONCE = 4;

static __global__ void __launch_bounds__(RADON_THREADS) pack_images(real_work work, uint64_t first_block) {
    __shared__ uint4 tile[TILE][TILE + 1];
    const uint32_t rows = work.problem.height + 2, columns = work.problem.width + 2;
    block_digits block(first_block);
    const uint32_t left = block.take(divide_up(columns, TILE)) * TILE,
                   top = block.take(divide_up(rows, TILE)) * TILE, pack = block.rest();
    const uint64_t first = uint64_t{pack} * rows * columns;
    const uint32_t along = threadIdx.x % TILE;
    for (uint32_t line = threadIdx.x / TILE; line < TILE; line += TILE_STEP) {
        const uint32_t row = top + line, column = left + along;
        const bool inside = row - 1 < work.problem.height && column - 1 < work.problem.width;
        tile[line][along] = inside ? gather_pack(work, work.problem.image, pack, row - 1, column - 1)
                                   : make_uint4(0, 0, 0, 0);
        if (row < rows && column < columns)
            static_cast<uint4 *>(work.packed)[first + uint64_t{row} * columns + column] = tile[line][along];
    }
    __syncthreads();
    for (uint32_t line = threadIdx.x / TILE; line < TILE; line += TILE_STEP)
        if (left + line < columns && top + along < rows)
            static_cast<uint4 *>(work.transposed)[first + uint64_t{left + line} * rows + top + along] =
                tile[along][line];
}

// A thread's ray, or its bin, in a block that takes a tile of them.
struct ray_place {
    uint32_t bin, angle, pack;
};

DEVICE ray_place find_ray_place(const radon_problem &problem, uint64_t first_block) {
    block_digits block(first_block);
    ray_place place;
    place.bin = block.take(divide_up(problem.bins, RADON_RAY_TILE_DETECTORS)) * RADON_RAY_TILE_DETECTORS +
                warp_index() * WARP_DETECTORS + lane_index() % WARP_DETECTORS;
    place.angle = block.take(divide_up(problem.angle_count, RADON_RAY_TILE_ANGLES)) * RADON_RAY_TILE_ANGLES +
                  lane_index() / WARP_DETECTORS;
    place.pack = block.rest();
    return place;
}

// The rows of a packed image, or its columns. `start` is the border's corner.
struct image_lines {
    const uint4 *start;
    uint32_t count, length;
};

DEVICE image_lines lines_of_image(const real_work &work, uint32_t pack, bool rows) {
    const uint32_t count = rows ? work.problem.height : work.problem.width,
                   length = rows ? work.problem.width : work.problem.height;
    return {static_cast<const uint4 *>(rows ? work.packed : work.transposed) +
                uint64_t{pack} * (count + 2) * (length + 2),
            count, length};
}

template <bool SKIPS_ZEROS, typename Sums>
DEVICE void follow_ray(Sums &sums, const radon_ray &ray, const image_lines &image) {
    const uint32_t lines = image.count, length = image.length;
    real centred = radon_centred(0, lines);
    // The loads of several lines are under way together. A sample that misses takes the border's zeros.
#pragma unroll 1
    for (uint32_t first = 0; first < lines; first += LINES_AT_ONCE, centred += LINES_AT_ONCE) {
        uint32_t places[LINES_AT_ONCE], any = 0;
        real fractions[LINES_AT_ONCE];
#pragma unroll
        for (unsigned i = 0; i < LINES_AT_ONCE; i++) {
            const real crossing = radon_crossing(&ray, centred + static_cast<real>(i));
            const uint32_t place = static_cast<uint32_t>(floor_to_integer(crossing)) + 1;
            fractions[i] = crossing - real_floor(crossing);
            any |= places[i] =
                place <= length && first + i < lines ? (first + i + 1) * (length + 2) + place : 0;
        }
        if (!any)
            continue;
#pragma unroll
        for (unsigned i = 0; i < LINES_AT_ONCE; i++) {
            sums.template add<SKIPS_ZEROS>(Sums::load(image.start + places[i], 0), 1 - fractions[i]);
            sums.template add<SKIPS_ZEROS>(Sums::load(image.start + places[i] + 1, 0), fractions[i]);
        }
    }
}

template <typename Sums>
static __global__ void __launch_bounds__(RADON_THREADS, 4 / REAL_WORDS)
    project(real_work work, uint64_t first_block) {
    const radon_problem &problem = work.problem;
    const ray_place place = find_ray_place(problem, first_block);
    if (place.bin >= problem.bins || place.angle >= problem.angle_count)
        return;
    const radon_ray ray = rays_of(work, place.angle)[place.bin];
    const image_lines image = lines_of_image(work, place.pack, ray.through_rows);
    Sums sums[1];
    follow_ray<false>(sums[0], ray, image);
    if (clear_if_nan(sums))
        follow_ray<true>(sums[0], ray, image);
    sums[0].store(work, problem.sinogram, place.pack, place.angle, place.bin, ray.length);
}

static void launch_project(const void *work, gpu_part part) {
    auto *kernel = project<one_pack_sums>;
    if (static_cast<const radon_work *>(work)->halves)
        kernel = project<pack_sums<HAS_HALVES, 1>>;
    launch_part(kernel, RADON_THREADS, work, part);
}

} // namespace REAL_NAMESPACE

#endif
