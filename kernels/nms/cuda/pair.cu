// Lists each candidate's blockers, best first. A warp takes two candidates past all the better ones of the
// wave.
#include "kernels/nms/cuda/sweep.cuh"

constexpr unsigned THREADS = 128;
constexpr unsigned PER_WARP = 2;
constexpr unsigned AHEAD = 4; // loads in flight

struct pairing {
    nms_box box; // made inert once no more blockers are wanted
    uint32_t index, found;
};

DEVICE void note_blockers(const nms_sweep &sweep, pairing &own, const nms_box &other, uint32_t other_index) {
    const bool blocks = other_index < own.index && nms_suppresses(&other, &own.box, &sweep.overlap);
    const uint32_t blockers = lanes_where(blocks), place = own.found + __popc(blockers & lanes_below());
    if (blocks && place < NMS_BLOCKERS)
        sweep.blockers[own.index * NMS_BLOCKERS + place] = static_cast<uint16_t>(other_index);
    own.found += __popc(blockers);
    if (own.found >= NMS_BLOCKERS) {
        own.found = NMS_BLOCKERS;
        own.box.bound = INFINITY;
    }
}

static __global__ void __launch_bounds__(THREADS) pair(nms_sweeps all, uint32_t wave) {
    __shared__ nms_sweep sweep;
    block_copy(&sweep, &all.sweeps[blockIdx.x]);
    // The last candidates have the most to do, so they start first.
    const uint32_t first = ((gridDim.y - 1 - blockIdx.y) * (THREADS / WARP) + warp_index()) * PER_WARP;
    const uint32_t length = wave_length(sweep, wave);
    if (first >= length || sweep.class_cap != NMS_NO_CAP)
        return;

    pairing own[PER_WARP];
#pragma unroll
    for (unsigned k = 0; k < PER_WARP; k++) {
        own[k] = {wave_box(sweep, LESSER(first + k, length - 1)), first + k, 0};
        if (first + k >= length)
            own[k].box.bound = INFINITY;
    }
    const uint32_t end = LESSER(first + PER_WARP, length);
    for (uint32_t start = 0; start < end && !(nms_is_inert(&own[0].box) && nms_is_inert(&own[1].box));
         start += AHEAD * WARP) {
        nms_box others[AHEAD];
        bool near = false;
#pragma unroll
        for (unsigned k = 0; k < AHEAD; k++)
            others[k] = wave_box(sweep, LESSER(start + k * WARP + lane_index(), end - 1));
#pragma unroll
        for (const nms_box &other : others)
#pragma unroll
            for (const pairing &one : own)
                near |= nms_may_overlap(&other, &one.box);
        if (!lanes_where(near))
            continue;
#pragma unroll
        for (unsigned k = 0; k < AHEAD; k++)
#pragma unroll
            for (pairing &one : own)
                note_blockers(sweep, one, others[k], start + k * WARP + lane_index());
    }
#pragma unroll
    for (const pairing &one : own)
        if (one.found > 0 && lane_index() == 0)
            sweep.notes[one.index] = one.found;
}

void nms_launch_pair(const nms_sweeps *all, uint32_t wave, void *stream) {
    launch(pair, dim3(all->count, all->widest_wave / (THREADS / WARP * PER_WARP)), THREADS, stream, *all,
           wave);
}
