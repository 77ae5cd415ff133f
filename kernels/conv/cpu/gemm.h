/* Each result of a convolution as GEMMs, one for each group and phase. */
#ifndef KILN_CONV_CPU_GEMM_H
#define KILN_CONV_CPU_GEMM_H

#include "kernels/conv/cpu/matrix.h"
#include "kernels/conv/problem.h"

typedef enum conv_result { CONV_RESULT_Y, CONV_RESULT_DX, CONV_RESULT_DW, CONV_RESULT_DB } conv_result;

/* The rows of `left` and `right` are the terms of each sum, and their columns are the rows and the columns of
 * `result`. In dw and db the terms are pixels, which are always columns, so both are transposed. */
typedef struct conv_gemm {
    conv_matrix left, right, result;
    bool is_transposed;
} conv_gemm;

static inline int64_t conv_depth(const conv_gemm *gemm) {
    return conv_index_size(gemm->is_transposed ? &gemm->right.columns : &gemm->right.rows);
}

/* db is a single GEMM for all groups. */
static inline int64_t conv_group_count(const conv_problem *problem, conv_result result) {
    return result == CONV_RESULT_DB ? 1 : problem->groups;
}

/* A phase is the pixels of dx whose positions leave the same remainders by the stride, and so meet the same
 * taps. The other results have a single phase. */
int64_t conv_phase_count(const conv_problem *problem, conv_result result);

/* No phase has more columns than the first. */
conv_gemm conv_gemm_of(const conv_problem *problem, conv_result result, int64_t group, int64_t phase);

#endif
