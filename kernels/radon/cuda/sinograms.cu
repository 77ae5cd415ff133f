// Packs sinograms for backprojection, as they are or filtered. The filter is a direct convolution, which
// costs a fraction of the backprojection that follows wherever the detector is about as wide as the image.
#include "kernels/radon/cuda/packs.cuh"

// A block takes a stretch of one line. A thread of the filter takes a run of it, whose sums share each load.
constexpr unsigned STRETCH = RADON_THREADS, RUN = 4, FILTER_THREADS = STRETCH / RUN;

struct stretch_place {
    uint32_t first_detector, angle, pack;
    uint4 *line; // from the first detector on
};

// Also writes the line's border.
DEVICE stretch_place find_stretch(const radon_work &work, uint64_t first_block) {
    const uint32_t detectors = work.problem.detectors;
    block_digits block(first_block);
    stretch_place place;
    place.first_detector = block.take(divide_up(GREATER(detectors, 1), STRETCH)) * STRETCH;
    place.angle = block.take(work.problem.angle_count);
    place.pack = block.rest();
    place.line = static_cast<uint4 *>(work.packed) +
                 (uint64_t{place.pack} * work.problem.angle_count + place.angle) * (detectors + 2) + 1;
    if (place.first_detector + threadIdx.x == 0)
        place.line[-1] = place.line[detectors] = make_uint4(0, 0, 0, 0);
    return place;
}

static __global__ void __launch_bounds__(STRETCH) pack_sinograms(radon_work work, uint64_t first_block) {
    const stretch_place place = find_stretch(work, first_block);
    if (const uint32_t detector = place.first_detector + threadIdx.x; detector < work.problem.detectors)
        place.line[detector] = gather_pack(work, work.problem.sinogram, place.pack, place.angle, detector);
}

using bin_sums = pack_sums<false, 1>;

DEVICE uint4 pack_of(const bin_sums &sums) {
    return make_uint4(bits_of_float(sums.at[0]), bits_of_float(sums.at[1]), bits_of_float(sums.at[2]),
                      bits_of_float(sums.at[3]));
}

// The bins from `first` on, and the taps from each of them to each bin of the block's own stretch.
struct filter_inputs {
    uint4 bins[STRETCH];
    float4 taps[2 * STRETCH / RUN];

    __device__ __forceinline__ void load(const radon_work &work, const stretch_place &place, uint32_t first) {
        const uint32_t detectors = work.problem.detectors;
        for (uint32_t i = threadIdx.x; i < STRETCH; i += FILTER_THREADS) {
            bin_sums weighted;
            if (first + i < detectors) {
                const uint4 raw =
                    gather_pack(work, work.problem.sinogram, place.pack, place.angle, first + i);
                weighted.add(bin_sums::load(&raw, 0), work.fan_weights[first + i]);
            }
            bins[i] = pack_of(weighted);
        }
        for (uint32_t i = threadIdx.x; i < 2 * STRETCH; i += FILTER_THREADS) {
            const uint32_t to = place.first_detector + i, from = first + STRETCH,
                           distance = to > from ? to - from : from - to;
            reinterpret_cast<float *>(taps)[i] = distance < detectors ? work.taps[distance] : 0.0F;
        }
    }
};

static __global__ void __launch_bounds__(FILTER_THREADS)
    filter_sinograms(radon_work work, uint64_t first_block) {
    __shared__ filter_inputs inputs;
    const stretch_place place = find_stretch(work, first_block);
    const uint32_t detectors = work.problem.detectors;
    bin_sums sums[RUN];
    for (uint32_t first = 0; first < detectors; first += STRETCH) {
        inputs.load(work, place, first);
        __syncthreads();
        const uint32_t runs = (LESSER(detectors - first, STRETCH) + RUN - 1) / RUN;
        float4 upper = inputs.taps[FILTER_THREADS + threadIdx.x];
#pragma unroll 2
        for (uint32_t run = 0; run < runs; run++) {
            const float4 lower = inputs.taps[FILTER_THREADS + threadIdx.x - run - 1];
            const float taps[] = {lower.x, lower.y, lower.z, lower.w, upper.x, upper.y, upper.z, upper.w};
#pragma unroll
            for (unsigned from = 0; from < RUN; from++) {
                const bin_sums::values bin = bin_sums::load(&inputs.bins[run * RUN + from], 0);
#pragma unroll
                for (unsigned to = 0; to < RUN; to++)
                    sums[to].add(bin, taps[RUN + to - from]);
            }
            upper = lower;
        }
        __syncthreads();
    }
#pragma unroll
    for (unsigned to = 0; to < RUN; to++)
        if (const uint32_t detector = place.first_detector + threadIdx.x * RUN + to; detector < detectors)
            place.line[detector] = pack_of(sums[to]);
}

void radon_launch_pack_sinograms(const void *work, gpu_part part) {
    launch(pack_sinograms, part.blocks, STRETCH, part.stream, *static_cast<const radon_work *>(work),
           part.first_block);
}

void radon_launch_filter(const void *work, gpu_part part) {
    launch(filter_sinograms, part.blocks, FILTER_THREADS, part.stream, *static_cast<const radon_work *>(work),
           part.first_block);
}
