// The boxes that a sweep with a class cap has kept of each class, in a hash table that is never full.
#ifndef KILN_NMS_CUDA_CLASS_TALLY_CUH
#define KILN_NMS_CUDA_CLASS_TALLY_CUH

#include "kernels/nms/cuda/candidate.cuh"

constexpr nms_class_tally FREE_TALLY = {NMS_INVALID_LABEL, 0};

DEVICE nms_class_tally *tally_at(const nms_sweep &sweep, uint32_t label, uint32_t probe) {
    return &sweep.tallies[(nms_hash_of_label(label) + probe) & sweep.chain_mask];
}

DEVICE uint32_t kept_of_class(const nms_sweep &sweep, uint32_t label) {
    for (uint32_t probe = 0;; probe++) {
        const nms_class_tally found = *tally_at(sweep, label, probe);
        if (found.label == label || found.label == FREE_TALLY.label)
            return found.kept;
    }
}

// Every lane calls this. The first of each class counts for the others.
DEVICE void count_in_classes(const nms_sweep &sweep, uint32_t label, bool is_kept) {
    const uint32_t classmates = __match_any_sync(ALL_LANES, label) & lanes_where(is_kept);
    if (!is_kept || classmates & lanes_below())
        return;
    for (uint32_t probe = 0;; probe++) {
        nms_class_tally *tally = tally_at(sweep, label, probe);
        const uint32_t owner = atomicCAS(&tally->label, uint32_t{FREE_TALLY.label}, label);
        if (owner == label || owner == FREE_TALLY.label) {
            atomicAdd(&tally->kept, static_cast<uint32_t>(__popc(classmates)));
            return;
        }
    }
}

#endif
