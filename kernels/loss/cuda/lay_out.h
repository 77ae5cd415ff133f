/* The sizes, the tiling and the workspace of one loss job on the GPU. */
#ifndef KILN_LOSS_CUDA_LAY_OUT_H
#define KILN_LOSS_CUDA_LAY_OUT_H

#include "kernels/common/arena.h"
#include "kernels/loss/cuda/work.h"

uint32_t loss_lanes_of(const loss_problem *problem);

/* Fills in all that follows from work->problem, but for the blocks and the verdict. Clears
 * work->tries_shortcut where that does not apply. */
void loss_lay_out(loss_work *work, uint32_t chunk_lanes, arena *workspace);

#endif
