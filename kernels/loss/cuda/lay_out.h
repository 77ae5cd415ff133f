/* The sizes, the tiling and the workspace of one loss job on the GPU. */
#ifndef KILN_LOSS_CUDA_LAY_OUT_H
#define KILN_LOSS_CUDA_LAY_OUT_H

#include "kernels/common/arena.h"
#include "kernels/loss/cuda/work.h"

/* Fills in all that follows from work->problem, except the block counts and the status. Clears
 * work->tries_scaled if the job does not suit the scaled recursions. */
void loss_lay_out(loss_work *work, uint32_t chunk_width, arena *workspace);

#endif
