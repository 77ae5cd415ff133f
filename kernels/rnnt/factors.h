/* A row of a transducer's gradient in four numbers, which its loss can give and `rnnt_gradient` takes. In TDT
 * the unscaled gradient of the durations follows them. */
#ifndef KILN_RNNT_FACTORS_H
#define KILN_RNNT_FACTORS_H

#include "kernels/loss/problem.h"

/* An entry is softmax * exp(logit - shift), except for those of the blank and the label. None is clipped or
 * scaled yet. A closed row has zeros, and an open row of an item with a NaN has NaNs. */
typedef struct rnnt_factors {
    double shift, softmax, blank, label;
} rnnt_factors;

enum { RNNT_FACTORS = sizeof(rnnt_factors) / sizeof(double) };

PORTABLE rnnt_factors rnnt_filled_factors(double filler) {
    const rnnt_factors factors = {filler, filler, filler, filler};
    return factors;
}

PORTABLE double rnnt_clipped(const loss_problem *problem, double entry) {
    return entry > problem->clamp ? problem->clamp : entry < -problem->clamp ? -problem->clamp : entry;
}

PORTABLE void rnnt_store_factors(const loss_problem *problem, uint32_t item, uint32_t frame, uint32_t row,
                                 rnnt_factors factors) {
    const loss_values *to = &problem->factors;
    const kiln_dtype dtype = loss_wide_dtype(problem);
    const int64_t offset = loss_row_offset(to, item, frame, row);
    store_double(to->data, dtype, offset, factors.shift);
    store_double(to->data, dtype, offset + to->class_stride, factors.softmax);
    store_double(to->data, dtype, offset + 2 * to->class_stride, factors.blank);
    store_double(to->data, dtype, offset + 3 * to->class_stride, factors.label);
}

PORTABLE rnnt_factors rnnt_load_factors(const loss_problem *problem, uint32_t item, uint32_t frame,
                                        uint32_t row) {
    const loss_values *from = &problem->factors;
    const kiln_dtype dtype = loss_wide_dtype(problem);
    const int64_t offset = loss_row_offset(from, item, frame, row);
    const rnnt_factors factors = {load_double(from->data, dtype, offset),
                                  load_double(from->data, dtype, offset + from->class_stride),
                                  load_double(from->data, dtype, offset + 2 * from->class_stride),
                                  load_double(from->data, dtype, offset + 3 * from->class_stride)};
    return factors;
}

/* The place of duration number k in a row of the logits or the gradient. */
PORTABLE int64_t rnnt_duration_offset(const loss_problem *problem, const loss_values *values, uint32_t item,
                                      uint32_t frame, uint32_t row, uint32_t k) {
    return loss_row_offset(values, item, frame, row) + (problem->classes + k) * values->class_stride;
}

PORTABLE int64_t rnnt_duration_factor_offset(const loss_problem *problem, uint32_t item, uint32_t frame,
                                             uint32_t row, uint32_t k) {
    return loss_row_offset(&problem->factors, item, frame, row) +
           (RNNT_FACTORS + k) * problem->factors.class_stride;
}

/* Writes an entry of the durations' gradient to the results that want it. A zero stays one under any scale.
 */
PORTABLE void rnnt_store_duration(const loss_problem *problem, uint32_t item, uint32_t frame, uint32_t row,
                                  uint32_t k, double entry, double scale) {
    if (problem->with_grad)
        store_double(problem->grad.data, problem->dtype,
                     rnnt_duration_offset(problem, &problem->grad, item, frame, row, k),
                     entry == 0 ? 0.0 : scale * entry);
    if (problem->gives_factors)
        store_double(problem->factors.data, loss_wide_dtype(problem),
                     rnnt_duration_factor_offset(problem, item, frame, row, k), entry);
}

PORTABLE void rnnt_scale_given_durations(const loss_problem *problem, uint32_t item, uint32_t frame,
                                         uint32_t row, double scale) {
    for (uint32_t k = 0; k < problem->duration_count; k++) {
        const double entry = load_double(problem->factors.data, loss_wide_dtype(problem),
                                         rnnt_duration_factor_offset(problem, item, frame, row, k));
        rnnt_store_duration(problem, item, frame, row, k, entry, scale);
    }
}

#endif
