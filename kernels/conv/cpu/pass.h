/* Finds one result of a convolution on the CPU. Given an arena without a base, each function only measures.
 */
#ifndef KILN_CONV_CPU_PASS_H
#define KILN_CONV_CPU_PASS_H

#include "kernels/common/arena.h"
#include "kernels/conv/cpu/gemm.h"
#include "kernels/op.h"

typedef struct conv_pass {
    const op_job *job;
    const op_thread_pool *thread_pool; /* NULL if the job is too short to share */
    const conv_simd *simd;
    const conv_problem *problem;
    conv_result result; /* is not empty */
    kiln_dtype real;
} conv_pass;

/* Splits long sums where there are few tasks. This follows from the shapes alone, since it bears on the last
 * bits. */
static inline int64_t conv_count_splits(int64_t tasks, int64_t most) {
    enum { ENOUGH_TASKS = 32 };
    return GREATER(LESSER(ENOUGH_TASKS / tasks, most), 1);
}

void conv_sum_gemms(const conv_pass *pass, arena *memory);

/* Returns false, and does nothing, if the layer is left to GEMMs. */
bool conv_sum_depthwise(const conv_pass *pass, arena *memory);

#endif
