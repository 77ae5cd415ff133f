/* Each result of a convolution as products of matrices, one for each group and phase. */
#ifndef KILN_CONV_CPU_PRODUCT_H
#define KILN_CONV_CPU_PRODUCT_H

#include "kernels/conv/cpu/matrix.h"
#include "kernels/conv/problem.h"

typedef enum conv_result { CONV_RESULT_Y, CONV_RESULT_DX, CONV_RESULT_DW, CONV_RESULT_DB } conv_result;

typedef struct conv_product {
    conv_matrix left, right, result;
    bool right_is_transposed;
} conv_product;

/* The pixels of dx whose places leave the same remainders by the stride meet the same taps, and are a phase.
 * The other results have one. */
int64_t conv_phase_count(const conv_problem *problem, conv_result result);

/* No phase has more columns than the first. */
conv_product conv_product_of(const conv_problem *problem, conv_result result, int64_t group, int64_t phase);

#endif
