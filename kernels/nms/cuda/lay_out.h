/* Chooses how the GPU takes an image or a sweep, and gives it its memory. */
#ifndef KILN_NMS_CUDA_LAY_OUT_H
#define KILN_NMS_CUDA_LAY_OUT_H

#include "kernels/common/arena.h"
#include "kernels/nms/cuda/pass.h"

/* Fills in all that follows from work->image but its scan. */
void nms_lay_out_image(nms_gpu_image *work, arena *workspace);

nms_scan nms_scan_of(const nms_image *image);

/* The most of an image's segments that can be deferred. */
uint32_t nms_most_deferrals(const nms_gpu_image *work);

/* Takes the deferral's place among `count` of them into account: many sweeps fill the GPU with short waves.
 */
nms_sweep nms_lay_out_sweep(const nms_gpu_image *work, const nms_deferral *deferral, uint32_t count,
                            arena *overflow);

#endif
