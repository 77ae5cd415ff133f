/* The two ways in which the CPU finds one result of a convolution. */
#ifndef KILN_CONV_CPU_PASS_H
#define KILN_CONV_CPU_PASS_H

#include "kernels/common/arena.h"
#include "kernels/conv/cpu/gemm.h"
#include "kernels/op.h"

/* Where there are fewer tasks than this, long sums are split among more. */
enum { CONV_SPLIT_TASKS = 32 };

typedef struct conv_pass {
    const op_job *job;
    const op_thread_pool *thread_pool; /* NULL if the job is too short to share */
    const conv_simd *simd;
    const conv_problem *problem;
    conv_result result;
    kiln_dtype real;
} conv_pass;

/* Both only measure if the arena has no base. The result is not empty. */
void conv_sum_tiles(const conv_pass *pass, arena *memory);

/* Returns false, and does nothing, unless the layer is depthwise and gains from windows. */
bool conv_sum_depthwise(const conv_pass *pass, arena *memory);

#endif
