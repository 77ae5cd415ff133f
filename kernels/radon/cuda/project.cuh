// Projection, with one thread for each ray. A block's rays are neighbours and cross the lines together, so
// they find most of their pixels in the cache. A warp takes a few detectors of each of the block's angles.
#ifndef KILN_RADON_CUDA_PROJECT_CUH
#define KILN_RADON_CUDA_PROJECT_CUH

#include "kernels/radon/cuda/packs.cuh"

namespace REAL_NAMESPACE {

constexpr unsigned TILE = RADON_PACKING_TILE, TILE_STEP = RADON_THREADS / TILE;
constexpr unsigned WARP_DETECTORS = WARP / RADON_RAY_TILE_ANGLES, LINES_AT_ONCE = 4;

// A lone float32 image needs only 8 bytes for a pair, so its lines take half of their space.
DEVICE void store_pixel(const real_work &work, void *packs, uint64_t index, uint4 own, uint4 next) {
    if (work.paired_bytes == sizeof own.x)
        static_cast<uint2 *>(packs)[index] = make_uint2(own.x, next.x);
    else
        static_cast<uint4 *>(packs)[index] =
            work.paired_bytes ? make_uint4(own.x, own.y, next.x, next.y) : own;
}

static __global__ void __launch_bounds__(RADON_THREADS) pack_images(real_work work, uint64_t first_block) {
    __shared__ uint4 tile[TILE + 1][TILE + 1]; // with the next row and column, for the pairs
    const uint32_t rows = work.problem.height + 2, columns = work.problem.width + 2;
    block_digits block(first_block);
    const uint32_t left = block.take(divide_up(columns, TILE)) * TILE,
                   top = block.take(divide_up(rows, TILE)) * TILE, pack = block.rest();
    const uint64_t first = uint64_t{pack} * rows * columns;
#pragma unroll
    for (uint32_t done = 0; done < (TILE + 1) * (TILE + 1); done += RADON_THREADS) {
        const uint32_t line = (done + threadIdx.x) / (TILE + 1), along = (done + threadIdx.x) % (TILE + 1);
        const uint32_t row = top + line - 1, column = left + along - 1;
        if (line <= TILE)
            tile[line][along] = row < work.problem.height && column < work.problem.width
                                    ? gather_pack(work, work.problem.image, pack, row, column)
                                    : make_uint4(0, 0, 0, 0);
    }
    __syncthreads();
    const uint32_t along = threadIdx.x % TILE;
    for (uint32_t line = threadIdx.x / TILE; line < TILE; line += TILE_STEP) {
        if (top + line < rows && left + along < columns)
            store_pixel(work, work.packed, first + uint64_t{top + line} * columns + left + along,
                        tile[line][along], tile[line][along + 1]);
        if (left + line < columns && top + along < rows)
            store_pixel(work, work.transposed, first + uint64_t{left + line} * rows + top + along,
                        tile[along][line], tile[along + 1][line]);
    }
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

// Sums of half a pack are those of paired packs. The benchmark row `peer-radon-one` gains from them.
using paired_sums = image_sums<false, REALS_PER_PACK / 2>;
// One image's sum stays a type apart from lone_sums, with which nvcc finds the image's address anew in each
// turn of the loop. The benchmark row `peer-radon-one` gains 13% from that.
using one_paired_sum = image_sums<false, 1>;

template <bool SKIPS_ZEROS, typename Sums>
DEVICE void add_sample(Sums &sums, const uint4 *start, uint32_t place, uint64_t pack_stride, real fraction) {
    const uint4 *pixel = start + place;
    if constexpr (sizeof(Sums) == sizeof(float)) {
        const uint2 pair = reinterpret_cast<const uint2 *>(start)[place];
        sums.template add<SKIPS_ZEROS>({float_of_bits(pair.x)}, 1 - fraction);
        sums.template add<SKIPS_ZEROS>({float_of_bits(pair.y)}, fraction);
    } else if constexpr (std::is_same_v<Sums, paired_sums>) {
        const uint4 own = *pixel, next = make_uint4(own.z, own.w, 0, 0);
        sums.template add<SKIPS_ZEROS>(Sums::load(&own, 0), 1 - fraction);
        sums.template add<SKIPS_ZEROS>(Sums::load(&next, 0), fraction);
    } else {
        sums.template add<SKIPS_ZEROS>(Sums::load(pixel, pack_stride), 1 - fraction);
        sums.template add<SKIPS_ZEROS>(Sums::load(pixel + 1, pack_stride), fraction);
    }
}

template <bool SKIPS_ZEROS, typename Sums>
DEVICE void follow_ray(Sums &sums, const radon_ray &ray, const image_lines &image) {
    const uint32_t lines = image.count, length = image.length;
    const uint64_t pack_stride = uint64_t{lines + 2} * (length + 2);
    real centred = radon_centred(0, lines);
    // The loads of several lines are under way together. A sample that misses takes the border's zeros.
#pragma unroll 1
    for (uint32_t first = 0; first < lines; first += LINES_AT_ONCE, centred += LINES_AT_ONCE) {
        uint32_t places[LINES_AT_ONCE], any = 0;
        real fractions[LINES_AT_ONCE];
#pragma unroll
        for (unsigned i = 0; i < LINES_AT_ONCE; i++) {
            const real crossing = radon_crossing(&ray, centred + static_cast<real>(i));
            const floored before = floor_of(crossing);
            const uint32_t place = static_cast<uint32_t>(before.integer) + 1;
            fractions[i] = crossing - before.value;
            any |= places[i] =
                place <= length && first + i < lines ? (first + i + 1) * (length + 2) + place : 0;
        }
        if (!any)
            continue;
#pragma unroll
        for (unsigned i = 0; i < LINES_AT_ONCE; i++)
            add_sample<SKIPS_ZEROS>(sums, image.start, places[i], pack_stride, fractions[i]);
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
    const image_lines image = lines_of_image(work, place.pack * Sums::PACKS, ray.through_rows);
    Sums sums[1];
    follow_ray<false>(sums[0], ray, image);
    if (has_nan(sums)) {
        clear(sums);
        follow_ray<true>(sums[0], ray, image);
    }
    sums[0].store(work, problem.sinogram, place.pack * Sums::PACKS, place.angle, place.bin, ray.length);
}

static void launch_project(const void *given, gpu_part part) {
    const radon_work &work = *static_cast<const radon_work *>(given);
    auto *kernel = work.paired_bytes == sizeof(float) ? project<one_paired_sum>
                   : work.paired_bytes                ? project<paired_sums>
                                                      : project<one_pack_sums>;
    if (work.halves)
        kernel = project<pack_sums<HAS_HALVES, 1>>;
    launch_part(kernel, RADON_THREADS, given, part);
}

} // namespace REAL_NAMESPACE

#endif
