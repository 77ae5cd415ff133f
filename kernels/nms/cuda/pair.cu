// Lists each candidate's blockers, best first. A warp takes two candidates past all the better ones of the
// wave.
#include "kernels/nms/cuda/sweep.cuh"

constexpr unsigned THREADS = 256;
constexpr unsigned PER_WARP = 2;
constexpr unsigned PER_BLOCK = THREADS / WARP * PER_WARP;
constexpr unsigned AHEAD = 4; // tests between two votes
constexpr unsigned TILE = 1024;

struct pairing {
    nms_box box; // made inert once no more blockers are wanted
    uint32_t index, found;
};

// Without a branch.
DEVICE bool may_suppress(const nms_box &a, const nms_box &b, const nms_overlap &overlap) {
    const bool near = nms_may_overlap(&a, &b), competes = nms_compete(&a, &b, &overlap);
    return near && competes;
}

template <bool PLAIN>
DEVICE void note_blockers(const nms_sweep &sweep, pairing &own, const nms_box &other, uint32_t other_index) {
    if (!lanes_where(may_suppress(other, own.box, sweep.overlap)))
        return;
    const bool blocks = other_index < own.index && suppresses<PLAIN>(other, own.box, sweep.overlap);
    const uint32_t blockers = lanes_where(blocks), place = own.found + __popc(blockers & lanes_below());
    if (blocks && place < NMS_BLOCKERS)
        sweep.blockers[own.index * NMS_BLOCKERS + place] = static_cast<uint16_t>(other_index);
    own.found += __popc(blockers);
    if (own.found >= NMS_BLOCKERS) {
        own.found = NMS_BLOCKERS;
        own.box.bound = INFINITY;
    }
}

template <bool PLAIN>
DEVICE void pair_with_tile(const nms_sweep &sweep, pairing (&own)[PER_WARP], const float4 *corners,
                           const uint2 *tags, uint32_t tile_start) {
    const nms_overlap overlap = sweep.overlap;
    for (uint32_t start = 0; start < TILE && tile_start + start < own[PER_WARP - 1].index;
         start += AHEAD * WARP) {
        if (nms_is_inert(&own[0].box) && nms_is_inert(&own[1].box))
            return;
        nms_box others[AHEAD];
        bool near = false;
#pragma unroll
        for (unsigned k = 0; k < AHEAD; k++) {
            others[k] =
                join_box(corners[start + k * WARP + lane_index()], tags[start + k * WARP + lane_index()]);
#pragma unroll
            for (const pairing &one : own)
                near |= may_suppress(others[k], one.box, overlap);
        }
        if (!lanes_where(near))
            continue;
#pragma unroll
        for (unsigned k = 0; k < AHEAD; k++)
#pragma unroll
            for (pairing &one : own)
                note_blockers<PLAIN>(sweep, one, others[k], tile_start + start + k * WARP + lane_index());
    }
}

template <bool PLAIN> static __global__ void __launch_bounds__(THREADS) pair(nms_sweeps all, uint32_t wave) {
    __shared__ nms_sweep sweep;
    __shared__ float4 corners[TILE];
    __shared__ uint2 tags[TILE];
    take_turn_in_chain();
    block_copy(&sweep, &all.sweeps[blockIdx.x]);
    // The last candidates have the most to do, so they start first.
    const uint32_t block_first = (gridDim.y - 1 - blockIdx.y) * PER_BLOCK, length = wave_length(sweep, wave);
    if (block_first >= length || sweep.class_cap != NMS_NO_CAP)
        return;

    pairing own[PER_WARP];
#pragma unroll
    for (unsigned k = 0; k < PER_WARP; k++) {
        const uint32_t index = block_first + warp_index() * PER_WARP + k;
        own[k] = {wave_box(sweep, LESSER(index, length - 1)), index, 0};
        if (index >= length)
            own[k].box.bound = INFINITY;
    }
    nms_box loaded[TILE / THREADS];
    auto fetch = [&](uint32_t start) {
#pragma unroll
        for (unsigned k = 0; k < TILE / THREADS; k++)
            loaded[k] = wave_box(sweep, LESSER(start + k * THREADS + threadIdx.x, length - 1));
    };
    fetch(0);
    for (uint32_t start = 0; start <= block_first; start += TILE) {
        if (!__syncthreads_or(!nms_is_inert(&own[0].box) || !nms_is_inert(&own[1].box)))
            break;
#pragma unroll
        for (unsigned k = 0; k < TILE / THREADS; k++) {
            corners[k * THREADS + threadIdx.x] = corners_of(loaded[k]);
            tags[k * THREADS + threadIdx.x] = tags_of(loaded[k]);
        }
        __syncthreads();
        if (start + TILE <= block_first)
            fetch(start + TILE);
        pair_with_tile<PLAIN>(sweep, own, corners, tags, start);
    }
#pragma unroll
    for (const pairing &one : own)
        if (one.found > 0 && lane_index() == 0)
            sweep.notes[one.index] = one.found;
}

void nms_launch_pair(const nms_sweeps *all, uint32_t wave, void *stream) {
    launch_chained(all->plain ? pair<true> : pair<false>, dim3(all->count, all->widest_wave / PER_BLOCK),
                   THREADS, stream, *all, wave);
}
