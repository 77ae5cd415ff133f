/* The Radon transforms in float64, as docs/radon.md defines them. */
#ifndef KILN_TESTS_OPS_RADON_REFERENCE_H
#define KILN_TESTS_OPS_RADON_REFERENCE_H

#include "kernels/radon/radon.h"

/* Takes only the sizes and settings from `problem`. The arrays are contiguous, and `result` holds zeros. */
void radon_reference(const radon_problem *problem, const double *angles, const double *input, double *result);

#endif
