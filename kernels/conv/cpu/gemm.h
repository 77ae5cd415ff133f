/* Each result of a convolution as GEMMs, one for each group and phase. */
#ifndef KILN_CONV_CPU_GEMM_H
#define KILN_CONV_CPU_GEMM_H

#include "kernels/conv/cpu/matrix.h"
#include "kernels/conv/problem.h"

typedef enum conv_result { CONV_RESULT_Y, CONV_RESULT_DX, CONV_RESULT_DW, CONV_RESULT_DB } conv_result;

typedef struct conv_gemm {
    conv_matrix left, right, result;
    bool right_is_transposed;
} conv_gemm;

/* A phase is the pixels of dx whose positions leave the same remainders by the stride, and so meet the same
 * taps. The other results have a single phase. */
int64_t conv_phase_count(const conv_problem *problem, conv_result result);

/* No phase has more columns than the first. */
conv_gemm conv_gemm_of(const conv_problem *problem, conv_result result, int64_t group, int64_t phase);

#endif
