/* How a pass is done on the GPU, but for its tile. This bears on the last bits, so it goes by shapes and
 * types alone. */
#ifndef KILN_CONV_CUDA_PLAN_H
#define KILN_CONV_CUDA_PLAN_H

#include "kernels/common/arena.h"
#include "kernels/conv/cuda/work.h"

/* Adds to `packing` the copies that the pass reads; with NULL it reads none. */
conv_work conv_plan_pass(const conv_problem *problem, conv_pass pass, arena *workspace,
                         conv_packing *packing);

conv_redo conv_plan_redo(const conv_problem *problem);

#endif
