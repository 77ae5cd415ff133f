/* Requests whose inputs are plain tensors of random values, and the checks on their results. */
#ifndef KILN_TESTS_OPS_DENSE_H
#define KILN_TESTS_OPS_DENSE_H

#include "kernels/common/casts.h"
#include "tests/ops/harness.h"

typedef struct dense_case {
    const op *method;
    uint64_t number; /* names it in a failure */
    op_job job;      /* as it was asked */
    op_job answered;
    double *values[OP_MAX_PARAMS]; /* of each tensor, contiguous, as its type has rounded them */
    void *stored[OP_MAX_PARAMS];
} dense_case;

dense_case *dense_open(const op *method, uint64_t number);
void dense_close(dense_case *self);

kiln_dtype dense_draw_dtype(uint64_t *seed);

/* Gives the argument values within ±`largest`, and draws its strides and alignment. */
void dense_draw(dense_case *self, int param, layout shape, double largest, uint64_t *seed);

/* The same with the strides of `shape`. */
void dense_draw_strided(dense_case *self, int param, layout shape, double largest, uint64_t *seed);

void dense_set(dense_case *self, int param, int64_t index, double value);

/* As one batch, which replaces any earlier answers. */
void dense_run(harness *runner, dense_case **cases, size_t count);

/* Each entry is within `slack`, and the rounding of its type, of what is due. An inf or NaN is due as such.
 */
void dense_check(const dense_case *self, int result, const double *due, double slack);

/* Runs the case again, alone, and expects the bits that it got before. */
void dense_check_repeats(harness *runner, dense_case *self);

#endif
