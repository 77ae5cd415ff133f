// A head is a segment's best candidates, up to one wave of them. Where a pass has few segments, the whole GPU
// takes their heads in place of the walk, without asking the host:
//
//   shortlist  thins a long list down to somewhat more than its head
//   rank       sorts by counting, and loads the boxes
//   pair and resolve, as for a sweep's first wave
//
// That decides a segment if the head is all of it or fills its cap. Otherwise the segment is deferred.
#ifndef KILN_NMS_CUDA_HEAD_CUH
#define KILN_NMS_CUDA_HEAD_CUH

#include "kernels/nms/cuda/candidate.cuh"

// The filter spreads a list over work.groups groups, and notes the best key of the first few. The
// share of those above a key then tells how many of the whole list are, however the scores are spread.
DEVICE uint64_t *group_bests_of(const nms_heads &heads, const nms_gpu_image &work, uint32_t segment) {
    return heads.group_bests + size_t{work.first_segment + segment} * NMS_NOTED_GROUPS;
}

DEVICE bool notes_groups(const nms_heads &heads, const nms_gpu_image &work) {
    return heads.count > 0 && work.groups > 0;
}

#endif
