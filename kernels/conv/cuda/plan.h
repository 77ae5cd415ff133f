/* Plans everything about a pass on the GPU except its tile. The plan affects the last bits of the result, so
 * it depends on shapes, types, strides and, for a channels-last depthwise layer, alignment alone. */
#ifndef KILN_CONV_CUDA_PLAN_H
#define KILN_CONV_CUDA_PLAN_H

#include "kernels/common/arena.h"
#include "kernels/conv/cuda/work.h"

/* Adds to `packing` the copies that the pass reads; with NULL it reads none. */
conv_work conv_plan_pass(const conv_problem *problem, conv_pass pass, arena *workspace,
                         conv_packing *packing);

/* db alone, from a dense dy. */
conv_work conv_plan_db(const conv_problem *problem, arena *workspace);

conv_redo conv_plan_redo(const conv_problem *problem);

#endif
