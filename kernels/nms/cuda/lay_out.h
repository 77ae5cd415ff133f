/* Chooses how the GPU takes an image or a sweep, and gives it its memory. */
#ifndef KILN_NMS_CUDA_LAY_OUT_H
#define KILN_NMS_CUDA_LAY_OUT_H

#include "kernels/common/arena.h"
#include "kernels/nms/cuda/pass.h"

/* A shortlist is aimed well within its room, since its length is left to chance. */
enum { NMS_MAX_SHORTLIST = NMS_WAVE * 3 / 4 };

static inline uint32_t nms_groups_for(uint32_t shortlist) {
    return shortlist * 3 / 4;
}

/* Fills in all that follows from work->image but its scan. */
void nms_lay_out_image(nms_gpu_image *work, arena *workspace);

nms_scan nms_scan_of(const nms_image *image);

/* Memory for the heads of any pass with no more and no longer segments than these. */
void nms_lay_out_heads(nms_heads *heads, size_t segments, uint32_t longest_segment, arena *workspace);

bool nms_prefers_walk(const nms_gpu_image *work, uint32_t segments_in_pass);

/* Sets the heads' count and size for one pass. */
void nms_choose_heads(nms_heads *heads, const nms_extent *extent);

/* Whether the image keeps too many for the walk, and the pass has no head left for it. */
bool nms_wants_new_pass(const nms_gpu_image *work, const nms_extent *so_far);

/* The most of an image's segments that can be deferred. */
uint32_t nms_max_deferrals(const nms_gpu_image *work);

/* Takes the deferral's place among `count` of them into account: many sweeps fill the GPU with short waves.
 */
nms_sweep nms_lay_out_sweep(const nms_gpu_image *work, const nms_deferral *deferral, uint32_t count,
                            arena *overflow);

#endif
