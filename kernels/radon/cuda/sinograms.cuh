// Packs sinograms for backprojection, as they are or filtered. The filter is a direct convolution, which
// costs a fraction of the backprojection that follows wherever the detector is about as wide as the image.
#ifndef KILN_RADON_CUDA_SINOGRAMS_CUH
#define KILN_RADON_CUDA_SINOGRAMS_CUH

#include "kernels/radon/cuda/packs.cuh"

namespace REAL_NAMESPACE {

// A block takes a chunk of one line. A thread of the filter takes a run of it, whose sums share each load.
constexpr unsigned CHUNK = RADON_THREADS, RUN = 4, FILTER_THREADS = CHUNK / RUN;

struct chunk_place {
    uint32_t first_bin, angle, pack;
    uint4 *line; // from its first bin on
};

// This also writes the line's border.
DEVICE chunk_place find_chunk(const real_work &work, uint64_t first_block) {
    const uint32_t bins = work.problem.bins;
    block_digits block(first_block);
    chunk_place place;
    place.first_bin = block.take(divide_up(GREATER(bins, 1), CHUNK)) * CHUNK;
    place.angle = block.take(work.problem.angle_count);
    place.pack = block.rest();
    place.line = line_of(work, place.pack, place.angle);
    if (place.first_bin + threadIdx.x == 0)
        place.line[-1] = place.line[bins] = make_uint4(0, 0, 0, 0);
    return place;
}

static __global__ void __launch_bounds__(CHUNK) pack_sinograms(real_work work, uint64_t first_block) {
    const chunk_place place = find_chunk(work, first_block);
    if (const uint32_t detector = place.first_bin + threadIdx.x; detector < work.problem.detectors)
        place.line[detector] = gather_pack(work, work.problem.sinogram, place.pack, place.angle, detector);
}

// FBP weights the sinogram and filters it into the lines. Its adjoint filters the lines, since the taps are
// symmetric, and weights them into the sinogram.
template <bool ADJOINT>
DEVICE uint4 filter_input(const real_work &work, const chunk_place &place, uint32_t bin) {
    if constexpr (ADJOINT) {
        return bin < work.problem.bins ? place.line[bin] : make_uint4(0, 0, 0, 0);
    } else {
        one_pack_sums weighted;
        if (const uint32_t detector = bin - work.problem.first_bin; detector < work.problem.detectors) {
            const uint4 raw = gather_pack(work, work.problem.sinogram, place.pack, place.angle, detector);
            weighted.add<true>(one_pack_sums::load(&raw, 0), weights_of(work, place.angle)[detector]);
        }
        return pack_of(weighted);
    }
}

template <bool ADJOINT>
DEVICE void store_filtered(const real_work &work, const chunk_place &place, uint32_t bin,
                           const one_pack_sums &sums) {
    if constexpr (ADJOINT) {
        if (const uint32_t detector = bin - work.problem.first_bin; detector < work.problem.detectors) {
            const real weight = weights_of(work, place.angle)[detector];
            const one_pack_sums kept = weight != 0 ? sums : one_pack_sums();
            kept.store(work, work.problem.sinogram, place.pack, place.angle, detector, weight);
        }
    } else if (bin < work.problem.bins) {
        place.line[bin] = pack_of(sums);
    }
}

struct alignas(16) tap_run {
    real at[RUN];
};

// The bins from `first` on, and the taps from each of them to each bin of the block's own chunk.
template <bool ADJOINT> struct filter_inputs {
    uint4 bins[CHUNK];
    tap_run taps[2 * CHUNK / RUN];

    __device__ __forceinline__ void load(const real_work &work, const chunk_place &place, uint32_t first) {
        for (uint32_t i = threadIdx.x; i < CHUNK; i += FILTER_THREADS)
            bins[i] = filter_input<ADJOINT>(work, place, first + i);
        for (uint32_t i = threadIdx.x; i < 2 * CHUNK; i += FILTER_THREADS) {
            const uint32_t to = place.first_bin + i, from = first + CHUNK,
                           distance = to > from ? to - from : from - to;
            taps[i / RUN].at[i % RUN] = distance < work.problem.bins ? taps_of(work)[distance] : 0;
        }
    }
};

template <bool ADJOINT>
static __global__ void __launch_bounds__(FILTER_THREADS)
    filter_sinograms(real_work work, uint64_t first_block) {
    __shared__ filter_inputs<ADJOINT> inputs;
    const chunk_place place = find_chunk(work, first_block);
    const uint32_t bins = work.problem.bins;
    one_pack_sums sums[RUN];
    for (uint32_t first = 0; first < bins; first += CHUNK) {
        inputs.load(work, place, first);
        __syncthreads();
        const uint32_t runs = (LESSER(bins - first, CHUNK) + RUN - 1) / RUN;
        tap_run upper = inputs.taps[FILTER_THREADS + threadIdx.x];
#pragma unroll 2
        for (uint32_t run = 0; run < runs; run++) {
            const tap_run lower = inputs.taps[FILTER_THREADS + threadIdx.x - run - 1];
#pragma unroll
            for (unsigned from = 0; from < RUN; from++) {
                const one_pack_sums::values bin = one_pack_sums::load(&inputs.bins[run * RUN + from], 0);
#pragma unroll
                for (unsigned to = 0; to < RUN; to++)
                    sums[to].add(bin, (to < from ? lower : upper).at[(RUN + to - from) % RUN]);
            }
            upper = lower;
        }
        __syncthreads();
    }
#pragma unroll
    for (unsigned to = 0; to < RUN; to++)
        store_filtered<ADJOINT>(work, place, place.first_bin + threadIdx.x * RUN + to, sums[to]);
}

// The filter "none" has one tap.
template <bool ADJOINT>
static __global__ void __launch_bounds__(CHUNK) scale_sinograms(real_work work, uint64_t first_block) {
    const chunk_place place = find_chunk(work, first_block);
    const uint32_t bin = place.first_bin + threadIdx.x;
    if (bin >= work.problem.bins)
        return;
    const uint4 input = filter_input<ADJOINT>(work, place, bin);
    one_pack_sums scaled;
    scaled.add(one_pack_sums::load(&input, 0), taps_of(work)[0]);
    store_filtered<ADJOINT>(work, place, bin, scaled);
}

static void launch_filter(const void *work, gpu_part part) {
    const radon_problem &problem = static_cast<const radon_work *>(work)->problem;
    const bool adjoint = problem.kind == RADON_FBP_ADJOINT;
    if (problem.filter == RADON_NO_FILTER)
        launch_part(adjoint ? scale_sinograms<true> : scale_sinograms<false>, CHUNK, work, part);
    else
        launch_part(adjoint ? filter_sinograms<true> : filter_sinograms<false>, FILTER_THREADS, work, part);
}

} // namespace REAL_NAMESPACE

#endif
