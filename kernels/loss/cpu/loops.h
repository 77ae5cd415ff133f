/* The table of inner loops for one CPU level. The level's file first defines LANES, the floats in a vector;
 * LEVEL, the attribute that allows its instructions; and LEVEL_TABLE, the name to define. */
#ifndef KILN_LOSS_CPU_LOOPS_H
#define KILN_LOSS_CPU_LOOPS_H

#include "kernels/loss/cpu/lattice_loops.h"
#include "kernels/loss/cpu/row_loops.h"
#include "kernels/loss/cpu/wide_loops.h"

const loss_simd LEVEL_TABLE = {
    .widen = widen,
    .narrow = narrow,
    .sum_rows = sum_rows,
    .all_below_infinity = all_below_infinity,
    .softmax_rows = softmax_rows,
    .exp_each = exp_each,
    .log1p_each = log1p_each,
    .weigh = weigh,
    .add = add,
    .ctc_sum = ctc_sum,
    .ctc_best = ctc_best,
    .rnnt_forward = rnnt_forward,
    .rnnt_backward = rnnt_backward,
    .rnnt_join = rnnt_join,
    .multiply = multiply,
};

#endif
