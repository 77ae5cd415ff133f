/* The Radon transforms in float64, as docs/operators/radon.md defines them. */
#ifndef KILN_TESTS_OPS_RADON_REFERENCE_H
#define KILN_TESTS_OPS_RADON_REFERENCE_H

#include "kernels/radon/radon.h"

/* Takes only the sizes and settings from `problem`. The arrays are contiguous, and `result` holds zeros.
 * FBP's weights are those of a scan with no wedge whose axis is centred, or of one too short to see every
 * line, as `is_short` says. tests/daemon has the other scans. */
void radon_reference(const radon_problem *problem, const double *angles, bool is_short, const double *input,
                     double *result);

#endif
