/* One request for a convolution, or for its gradients, as the backends see it. */
#ifndef KILN_CONV_PROBLEM_H
#define KILN_CONV_PROBLEM_H

#include "kernels/common/strided.h"

/* The vertical or the horizontal axis. A tap is one position of the filter along it, and output position p
 * reads input p * stride - padding + tap * dilation. */
typedef struct conv_axis {
    int32_t input, output, taps, stride, padding, dilation;
} conv_axis;

typedef struct conv_problem {
    bool backward, has_bias;
    bool wants_dx, wants_dw, wants_db; /* db only with dw */
    bool allows_tf32, allows_cudnn;
    bool in_float64; /* an operand is f64, and so are the products and sums */
    uint32_t images, groups;
    uint32_t channels, filters; /* of one group */
    conv_axis axes[2];
    strided x, w, bias;
    strided y; /* the result; backward, dy */
    strided dx, dw, db;
} conv_problem;

/* The greatest common divisor of the stride and the dilation, by the extended Euclidean algorithm. `factor`
 * times the dilation equals it, modulo the stride. */
static inline int64_t conv_gcd(const conv_axis *axis, int64_t *factor) {
    int64_t divisor = axis->stride, rest = axis->dilation, next_factor = 1;
    for (*factor = 0; rest != 0;) {
        int64_t quotient = divisor / rest, new_rest = divisor % rest,
                new_factor = *factor - quotient * next_factor;
        divisor = rest;
        rest = new_rest;
        *factor = next_factor;
        next_factor = new_factor;
    }
    return divisor;
}

#endif
