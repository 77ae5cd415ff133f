/* The two passes over the logits: one finds each row's normaliser, and one writes its softmax. */
#ifndef KILN_LOSS_CPU_SOFTMAX_H
#define KILN_LOSS_CPU_SOFTMAX_H

#include "kernels/loss/cpu/block.h"

enum { LOSS_MAX_BLOCK_ROWS = 64 };

/* The most rows that the functions below take at once. They stay in the cache for the caller to pick from. */
uint32_t loss_block_rows(const loss_problem *problem);

/* Sets item->nonfinite on a NaN or +inf. */
void loss_find_norms(loss_item *item, const loss_block *logits, loss_norm *norms);

/* Writes each row's softmax times its occupancy, clamped and scaled; zeros if the input is normalised.
 * `grad` may be `logits`. */
void loss_write_softmax(const loss_item *item, const loss_block *logits, const loss_block *grad,
                        const loss_norm *norms, const double *occupancies);

/* The same for exp(logits - shift) times each row's factor. */
void loss_write_exponentials(const loss_item *item, const loss_block *logits, const loss_block *grad,
                             const loss_norm *norms, const double *factors);

static inline loss_row_sum loss_join_sums(loss_row_sum a, loss_row_sum b) {
    loss_row_sum high = a.peak > b.peak ? a : b, low = a.peak > b.peak ? b : a;
    double share = low.peak == LOG_ZERO ? 0 : exp(low.peak - high.peak);
    return (loss_row_sum){high.peak, high.rest + (1 + low.rest) * share};
}

static inline double loss_log_probability(double value, loss_norm norm) {
    return (value - norm.shift) - norm.log_sum;
}

#endif
