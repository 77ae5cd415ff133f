// Packs sinograms for backprojection, as they are or filtered. The filter is a direct convolution, which
// costs a fraction of the backprojection that follows wherever the detector is about as wide as the image.
#include "kernels/radon/cuda/packs.cuh"

struct bin_place {
    uint32_t first_detector, detector, angle, pack;
    uint4 *line; // from the first detector on
};

// Also writes the line's border.
DEVICE bin_place find_bin(const radon_work &work, uint64_t first_block) {
    const uint32_t detectors = work.problem.detectors;
    block_digits block(first_block);
    bin_place place;
    place.first_detector = block.take(divide_up(GREATER(detectors, 1), RADON_THREADS)) * RADON_THREADS;
    place.detector = place.first_detector + threadIdx.x;
    place.angle = block.take(work.problem.angle_count);
    place.pack = block.rest();
    place.line = static_cast<uint4 *>(work.packed) +
                 (uint64_t{place.pack} * work.problem.angle_count + place.angle) * (detectors + 2) + 1;
    if (place.detector == 0)
        place.line[-1] = place.line[detectors] = make_uint4(0, 0, 0, 0);
    return place;
}

static __global__ void __launch_bounds__(RADON_THREADS)
    pack_sinograms(radon_work work, uint64_t first_block) {
    const bin_place place = find_bin(work, first_block);
    if (place.detector < work.problem.detectors)
        place.line[place.detector] =
            gather_pack(work, work.problem.sinogram, place.pack, place.angle, place.detector);
}

static __global__ void __launch_bounds__(RADON_THREADS)
    filter_sinograms(radon_work work, uint64_t first_block) {
    __shared__ uint4 bins[RADON_THREADS];
    __shared__ float taps[2 * RADON_THREADS];
    const bin_place place = find_bin(work, first_block);
    const uint32_t detectors = work.problem.detectors;
    pack_sums<false, 1> sums;
    for (uint32_t first = 0; first < detectors; first += RADON_THREADS) {
        const uint32_t count = LESSER(detectors - first, uint32_t{RADON_THREADS});
        if (threadIdx.x < count) {
            const uint4 raw =
                gather_pack(work, work.problem.sinogram, place.pack, place.angle, first + threadIdx.x);
            pack_sums<false, 1> weighted;
            weighted.add(pack_sums<false, 1>::load(&raw, 0), work.fan_weights[first + threadIdx.x]);
            memcpy(&bins[threadIdx.x], weighted.at, sizeof *bins);
        }
        for (uint32_t i = threadIdx.x; i < 2 * RADON_THREADS; i += RADON_THREADS) {
            const uint32_t to = place.first_detector + i, from = first + RADON_THREADS,
                           distance = to > from ? to - from : from - to;
            taps[i] = distance < detectors ? work.taps[distance] : 0.0F;
        }
        __syncthreads();
#pragma unroll 8
        for (uint32_t i = 0; i < count; i++)
            sums.add(pack_sums<false, 1>::load(&bins[i], 0), taps[RADON_THREADS + threadIdx.x - i]);
        __syncthreads();
    }
    if (place.detector < detectors)
        place.line[place.detector] = make_uint4(bits_of_float(sums.at[0]), bits_of_float(sums.at[1]),
                                                bits_of_float(sums.at[2]), bits_of_float(sums.at[3]));
}

void radon_launch_pack_sinograms(const void *work, gpu_part part) {
    launch(pack_sinograms, part.blocks, RADON_THREADS, part.stream, *static_cast<const radon_work *>(work),
           part.first_block);
}

void radon_launch_filter(const void *work, gpu_part part) {
    launch(filter_sinograms, part.blocks, RADON_THREADS, part.stream, *static_cast<const radon_work *>(work),
           part.first_block);
}
