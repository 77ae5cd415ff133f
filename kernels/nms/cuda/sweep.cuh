// A sweep takes a long segment, sorted, in waves of a fixed size, so its memory is linear in the candidates:
//
//   screen   drops the wave's candidates that a box kept in an earlier wave suppresses, found through a grid
//   pair     lists, for each one left, the first few better ones of the wave that overlap it: its blockers
//   resolve  keeps a candidate once its blockers are dropped, drops it once one is kept, and fills the grid
#ifndef KILN_NMS_CUDA_SWEEP_CUH
#define KILN_NMS_CUDA_SWEEP_CUH

#include "kernels/nms/cuda/candidate.cuh"

// A candidate's note is DROPPED, or else the number of boxes of its class that earlier waves kept. That is
// counted only in a sweep with a class cap.
constexpr uint32_t DROPPED = UINT32_MAX;

DEVICE uint32_t wave_length(const nms_sweep &sweep, uint32_t wave) {
    uint64_t start = uint64_t{wave} * sweep.wave_size;
    if (start >= sweep.candidates.count || sweep.kept_count >= sweep.cap)
        return 0;
    return static_cast<uint32_t>(LESSER(sweep.candidates.count - start, sweep.wave_size));
}

DEVICE const uint64_t *wave_keys(const nms_sweep &sweep, uint32_t wave) {
    return key_list_sorted(&sweep.candidates) + size_t{wave} * sweep.wave_size;
}

// One that was dropped in screening is inert.
DEVICE nms_box wave_box(const nms_sweep &sweep, uint32_t index) {
    return join_box(reinterpret_cast<const float4 *>(in_global_memory(sweep.corners))[index],
                    reinterpret_cast<const uint2 *>(in_global_memory(sweep.tags))[index]);
}

DEVICE void store_in_wave(const nms_sweep &sweep, uint32_t index, nms_box box, uint32_t note) {
    box.bound = note == DROPPED ? INFINITY : box.bound;
    reinterpret_cast<float4 *>(sweep.corners)[index] = corners_of(box);
    reinterpret_cast<uint2 *>(sweep.tags)[index] = tags_of(box);
    sweep.notes[index] = note;
}

#endif
