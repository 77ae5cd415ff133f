/* Convolution in float64, by im2col and col2im. Both functions take only the sizes and settings from
 * `problem`. The arrays are contiguous, and the results hold zeros. */
#ifndef KILN_TESTS_OPS_CONV_REFERENCE_H
#define KILN_TESTS_OPS_CONV_REFERENCE_H

#include "kernels/conv/conv.h"

/* `bias` may be NULL. */
void conv_reference(const conv_problem *problem, const double *x, const double *w, const double *bias,
                    double *y);
void conv_backward_reference(const conv_problem *problem, const double *x, const double *w, const double *dy,
                             double *dx, double *dw, double *db);

#endif
