// Counts the boxes of each class that tiled NMS has kept under a class cap, in a hash table that is never
// full.
#ifndef KILN_NMS_CUDA_CLASS_COUNTS_CUH
#define KILN_NMS_CUDA_CLASS_COUNTS_CUH

#include "kernels/nms/cuda/candidate.cuh"

constexpr nms_class_counter FREE_COUNTER = {NMS_INVALID_LABEL, 0};

DEVICE nms_class_counter *counter_at(const nms_tiled &tiled, uint32_t label, uint32_t probe) {
    return &tiled.class_counters[(nms_hash_of_label(label) + probe) & tiled.chain_mask];
}

DEVICE uint32_t kept_of_class(const nms_tiled &tiled, uint32_t label) {
    for (uint32_t probe = 0;; probe++) {
        const nms_class_counter found = *counter_at(tiled, label, probe);
        if (found.label == label || found.label == FREE_COUNTER.label)
            return found.kept;
    }
}

// Every lane calls this. The first of each class counts for the others.
DEVICE void count_in_classes(const nms_tiled &tiled, uint32_t label, bool is_kept) {
    const uint32_t same_class = __match_any_sync(ALL_LANES, label) & lanes_where(is_kept);
    if (!is_kept || same_class & lanes_below())
        return;
    for (uint32_t probe = 0;; probe++) {
        nms_class_counter *counter = counter_at(tiled, label, probe);
        const uint32_t owner = atomicCAS(&counter->label, uint32_t{FREE_COUNTER.label}, label);
        if (owner == label || owner == FREE_COUNTER.label) {
            atomicAdd(&counter->kept, static_cast<uint32_t>(__popc(same_class)));
            return;
        }
    }
}

#endif
