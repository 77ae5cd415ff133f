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
    bool wants_dx, wants_dw; /* db goes with dw */
    bool in_float64;         /* an operand is f64, and so are the products and sums */
    uint32_t images, groups;
    uint32_t channels, filters; /* of one group */
    conv_axis axes[2];
    strided x, w, bias;
    strided y; /* the result; backward, dy */
    strided dx, dw, db;
} conv_problem;

#endif
