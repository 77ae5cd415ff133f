// Projection, a thread to a ray. A block's rays are neighbours, and go through the lines together, so they
// find most of their pixels in the cache. A warp takes a few detectors of each of the block's angles.
#include "kernels/radon/cuda/packs.cuh"

constexpr unsigned TILE = RADON_PACKING_TILE, TILE_STEP = RADON_THREADS / TILE;
constexpr unsigned WARP_DETECTORS = WARP / RADON_RAY_TILE_ANGLES, LINES_AT_ONCE = 4;

static __global__ void __launch_bounds__(RADON_THREADS) pack_images(radon_work work, uint64_t first_block) {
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

template <typename Sums>
static __global__ void __launch_bounds__(RADON_THREADS, 4) project(radon_work work, uint64_t first_block) {
    const radon_problem &problem = work.problem;
    block_digits block(first_block);
    const uint32_t detector =
        block.take(divide_up(problem.detectors, RADON_RAY_TILE_DETECTORS)) * RADON_RAY_TILE_DETECTORS +
        warp_index() * WARP_DETECTORS + lane_index() % WARP_DETECTORS;
    const uint32_t angle =
        block.take(divide_up(problem.angle_count, RADON_RAY_TILE_ANGLES)) * RADON_RAY_TILE_ANGLES +
        lane_index() / WARP_DETECTORS;
    const uint32_t pack = block.rest();
    if (detector >= problem.detectors || angle >= problem.angle_count)
        return;
    const radon_ray ray = work.rays[uint64_t{angle} * problem.detectors + detector];
    const uint32_t lines = ray.through_rows ? problem.height : problem.width,
                   length = ray.through_rows ? problem.width : problem.height;
    const uint4 *image = static_cast<const uint4 *>(ray.through_rows ? work.packed : work.transposed) +
                         uint64_t{pack} * (lines + 2) * (length + 2);
    Sums sums;
    float centred = radon_centred(0, lines);
    // The loads of several lines are under way together. A sample that misses takes the border's zeros.
#pragma unroll 1
    for (uint32_t first = 0; first < lines; first += LINES_AT_ONCE, centred += LINES_AT_ONCE) {
        uint32_t places[LINES_AT_ONCE], any = 0;
        float fractions[LINES_AT_ONCE];
#pragma unroll
        for (unsigned i = 0; i < LINES_AT_ONCE; i++) {
            const float crossing = radon_crossing(&ray, centred + static_cast<float>(i));
            const uint32_t place = static_cast<uint32_t>(floor_to_integer(crossing)) + 1;
            fractions[i] = crossing - floorf(crossing);
            any |= places[i] =
                place <= length && first + i < lines ? (first + i + 1) * (length + 2) + place : 0;
        }
        if (!any)
            continue;
#pragma unroll
        for (unsigned i = 0; i < LINES_AT_ONCE; i++) {
            sums.add(Sums::load(image + places[i], 0), 1 - fractions[i]);
            sums.add(Sums::load(image + places[i] + 1, 0), fractions[i]);
        }
    }
    sums.store(work, problem.sinogram, pack, angle, detector, ray.length);
}

void radon_launch_pack_images(const void *work, gpu_part part) {
    launch(pack_images, part.blocks, RADON_THREADS, part.stream, *static_cast<const radon_work *>(work),
           part.first_block);
}

void radon_launch_project(const void *given, gpu_part part) {
    const radon_work &work = *static_cast<const radon_work *>(given);
    launch(work.halves ? project<pack_sums<true, 1>> : project<pack_sums<false, 1>>, part.blocks,
           RADON_THREADS, part.stream, work, part.first_block);
}
