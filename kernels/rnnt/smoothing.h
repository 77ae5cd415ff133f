/* The smoothing of the simple loss, which mixes each arc with those of lm alone and of am alone.
 *
 * am alone is weighted by the unigram, which is the mean of softmax(lm) over the whole request. Its sums are
 * in float64 and in logarithms, since it takes little time beside the products. A pass is a list of sums,
 * each over a list of terms, and a backend only has to add them up. */
#ifndef KILN_RNNT_SMOOTHING_H
#define KILN_RNNT_SMOOTHING_H

#include "kernels/loss/problem.h"

/* Each pass reads the results of those before it. The last two also read the uses. */
typedef enum smoothing_pass {
    SMOOTHING_LM_NORMS,     /* for each row of lm, over the classes */
    SMOOTHING_UNIGRAM,      /* for each class, over the rows of lm */
    SMOOTHING_AM_NORMS,     /* for each frame, over the classes */
    SMOOTHING_UNIGRAM_GRAD, /* for each class, over the uses: the gradient of the unigram's logarithm */
    SMOOTHING_LM_SHARES,    /* for each row of lm, over the classes: its part of that gradient */
    SMOOTHING_PASSES
} smoothing_pass;

/* The first three passes give shift + value as a logarithm, and the others give a plain sum in `value`. */
typedef struct smoothing_sum {
    double shift, value;
} smoothing_sum;

/* The gradient of the loss by the log-probabilities of am alone, summed over the arcs of one row of lm. */
typedef struct smoothing_use {
    loss_pair arcs;
    uint32_t label;
} smoothing_use;

/* weight * exp(exponent) */
typedef struct smoothing_term {
    double weight, exponent;
} smoothing_term;

PORTABLE bool smoothing_is_logarithmic(smoothing_pass pass) {
    return pass < SMOOTHING_UNIGRAM_GRAD;
}

PORTABLE bool smoothing_has_unigram_grad(const loss_problem *problem) {
    return problem->with_grad && problem->smoothing.am_only_scale > 0;
}

PORTABLE uint64_t smoothing_rows(const loss_problem *problem) {
    return (uint64_t)problem->items * problem->rows;
}

PORTABLE uint64_t smoothing_frames(const loss_problem *problem) {
    return (uint64_t)problem->items * problem->frames;
}

/* The sums of a pass, or 0 where the request does not need it. */
PORTABLE uint64_t smoothing_sum_count(const loss_problem *problem, smoothing_pass pass) {
    const loss_smoothing *scales = &problem->smoothing;
    const bool is_needed = pass == SMOOTHING_LM_NORMS ? scales->lm_only_scale + scales->am_only_scale > 0
                           : smoothing_is_logarithmic(pass) ? scales->am_only_scale > 0
                                                            : smoothing_has_unigram_grad(problem);
    if (!is_needed || problem->items == 0)
        return 0;
    if (pass == SMOOTHING_UNIGRAM || pass == SMOOTHING_UNIGRAM_GRAD)
        return problem->classes;
    return pass == SMOOTHING_AM_NORMS ? smoothing_frames(problem) : smoothing_rows(problem);
}

PORTABLE uint64_t smoothing_term_count(const loss_problem *problem, smoothing_pass pass) {
    if (pass == SMOOTHING_UNIGRAM_GRAD)
        return smoothing_frames(problem) + smoothing_rows(problem);
    return pass == SMOOTHING_UNIGRAM ? smoothing_rows(problem) : problem->classes;
}

/* The sums of all the passes before this one. */
PORTABLE uint64_t smoothing_sums_before(const loss_problem *problem, smoothing_pass pass) {
    uint64_t count = 0;
    for (int earlier = 0; earlier < (int)pass; earlier++)
        count += smoothing_sum_count(problem, (smoothing_pass)earlier);
    return count;
}

PORTABLE smoothing_sum *smoothing_sums_of(const loss_problem *problem, smoothing_pass pass) {
    return problem->smoothing.sums + smoothing_sums_before(problem, pass);
}

/* A NaN or +inf in any row of lm spoils the unigram, and with it every item. */
PORTABLE bool smoothing_is_spoiled(const loss_problem *problem) {
    return problem->smoothing.am_only_scale > 0 &&
           isnan(smoothing_sums_of(problem, SMOOTHING_UNIGRAM)->value);
}

PORTABLE double smoothing_normalized(double logit, smoothing_sum norm) {
    return norm.value == LOG_ZERO ? LOG_ZERO : (logit - norm.shift) - norm.value;
}

/* One row of am or of lm. */
typedef struct smoothing_row {
    const void *data;
    int64_t offset, class_stride;
    kiln_dtype dtype;
    const smoothing_sum *unigram; /* NULL for lm */
    const smoothing_sum *norm;
} smoothing_row;

PORTABLE smoothing_row smoothing_row_of(const loss_problem *problem, bool is_lm, uint32_t item,
                                        uint32_t row) {
    const loss_values *values = is_lm ? &problem->lm : &problem->logits;
    const smoothing_row found = {values->data,
                                 loss_row_offset(values, item, row, row),
                                 values->class_stride,
                                 problem->dtype,
                                 is_lm ? NULL : smoothing_sums_of(problem, SMOOTHING_UNIGRAM),
                                 smoothing_sums_of(problem, is_lm ? SMOOTHING_LM_NORMS : SMOOTHING_AM_NORMS) +
                                     (uint64_t)item * (is_lm ? problem->rows : problem->frames) + row};
    return found;
}

/* `index` counts the rows of all the items. */
PORTABLE smoothing_row smoothing_nth_row(const loss_problem *problem, bool is_lm, uint64_t index) {
    const uint32_t rows = is_lm ? problem->rows : problem->frames;
    return smoothing_row_of(problem, is_lm, (uint32_t)(index / rows), (uint32_t)(index % rows));
}

/* The unigram is left as a sum over the rows, since a softmax cancels their number. */
PORTABLE double smoothing_logit(const smoothing_row *row, uint32_t class_index) {
    const double value = load_double(row->data, row->dtype, row->offset + class_index * row->class_stride);
    return row->unigram ? value + (row->unigram[class_index].shift + row->unigram[class_index].value) : value;
}

PORTABLE double smoothing_log_probability(const smoothing_row *row, uint32_t class_index) {
    return smoothing_normalized(smoothing_logit(row, class_index), *row->norm);
}

/* What one row of lm gives to the unigram's gradient at a class. */
PORTABLE smoothing_term smoothing_share(const loss_problem *problem, const smoothing_row *row,
                                        uint32_t class_index) {
    const smoothing_term share = {
        smoothing_sums_of(problem, SMOOTHING_UNIGRAM_GRAD)[class_index].value,
        smoothing_normalized(smoothing_log_probability(row, class_index),
                             smoothing_sums_of(problem, SMOOTHING_UNIGRAM)[class_index])};
    return share;
}

PORTABLE smoothing_term smoothing_use_term(const loss_problem *problem, uint32_t class_index, uint64_t use) {
    smoothing_term term = {0.0, 0.0};
    if (use >= smoothing_frames(problem)) {
        const smoothing_use *row = &problem->smoothing.row_uses[use - smoothing_frames(problem)];
        term.weight = class_index == problem->blank ? -row->arcs.blank
                      : class_index == row->label   ? -row->arcs.label
                                                    : 0.0;
    } else if (problem->smoothing.frame_uses[use] != 0) {
        const smoothing_row frame = smoothing_nth_row(problem, false, use);
        term.weight = problem->smoothing.frame_uses[use];
        term.exponent = smoothing_log_probability(&frame, class_index);
    }
    return term;
}

/* A pass over the classes takes its row from here, and the others ignore the result. */
PORTABLE smoothing_row smoothing_row_of_sum(const loss_problem *problem, smoothing_pass pass, uint64_t sum) {
    const bool is_of_class = pass == SMOOTHING_UNIGRAM || pass == SMOOTHING_UNIGRAM_GRAD;
    return smoothing_nth_row(problem, pass != SMOOTHING_AM_NORMS, is_of_class ? 0 : sum);
}

PORTABLE smoothing_term smoothing_term_of(const loss_problem *problem, smoothing_pass pass,
                                          const smoothing_row *row, uint64_t sum, uint64_t index) {
    if (pass == SMOOTHING_UNIGRAM_GRAD)
        return smoothing_use_term(problem, (uint32_t)sum, index);
    if (pass == SMOOTHING_LM_SHARES)
        return smoothing_share(problem, row, (uint32_t)index);
    smoothing_term term = {1.0, 0.0};
    if (pass == SMOOTHING_UNIGRAM) {
        const smoothing_row each = smoothing_nth_row(problem, true, index);
        term.exponent = smoothing_log_probability(&each, (uint32_t)sum);
    } else {
        term.exponent = smoothing_logit(row, (uint32_t)index);
    }
    return term;
}

/* A logarithmic pass subtracts this from the exponents, given the greatest of them. */
PORTABLE double smoothing_shift(double peak) {
    return peak > LOG_ZERO ? peak : 0.0;
}

PORTABLE void smoothing_store_sum(const loss_problem *problem, smoothing_pass pass, uint64_t sum,
                                  double shift, double total) {
    const smoothing_sum found = {shift, smoothing_is_logarithmic(pass) ? log(total) : total};
    smoothing_sums_of(problem, pass)[sum] = found;
}

PORTABLE double smoothing_side_scale(const loss_problem *problem, bool is_lm) {
    return is_lm ? problem->smoothing.lm_only_scale : problem->smoothing.am_only_scale;
}

/* What one side alone adds to an arc. A part whose scale is 0 closes no arc. */
PORTABLE double smoothing_side_arc(const loss_problem *problem, bool is_lm, uint32_t item, uint32_t row,
                                   uint32_t class_index) {
    if (smoothing_side_scale(problem, is_lm) == 0)
        return 0.0;
    const smoothing_row alone = smoothing_row_of(problem, is_lm, item, row);
    return smoothing_side_scale(problem, is_lm) * smoothing_log_probability(&alone, class_index);
}

/* `joint` is the log-probability of the class under am + lm, and `of_lm` is lm's smoothing_side_arc. */
PORTABLE double smoothing_arc(const loss_problem *problem, uint32_t item, uint32_t frame,
                              uint32_t class_index, double joint, double of_lm) {
    const double scale = problem->smoothing.joint_scale;
    return (scale > 0 ? scale * joint : 0.0) + of_lm +
           smoothing_side_arc(problem, false, item, frame, class_index);
}

/* Records the total emissions of a row, which are 0 in padding and in an item with no alignment. */
PORTABLE void smoothing_store_use(const loss_problem *problem, bool is_lm, uint32_t item, uint32_t row,
                                  loss_pair emitted, uint32_t label) {
    const double scale = problem->smoothing.am_only_scale * loss_grad_scale(problem, item);
    const smoothing_use use = {
        {emitted.blank != 0 ? scale * emitted.blank : 0.0, emitted.label != 0 ? scale * emitted.label : 0.0},
        label};
    if (is_lm)
        problem->smoothing.row_uses[(uint64_t)item * problem->rows + row] = use;
    else
        problem->smoothing.frame_uses[(uint64_t)item * problem->frames + row] =
            use.arcs.blank + use.arcs.label;
}

/* The part of lm's gradient that flows through the unigram. It reaches the padding too. */
PORTABLE double smoothing_unigram_gradient(const loss_problem *problem, uint32_t item, uint32_t u,
                                           uint32_t class_index) {
    if (smoothing_is_spoiled(problem))
        return 0.0;
    const smoothing_row row = smoothing_row_of(problem, true, item, u);
    const smoothing_term share = smoothing_share(problem, &row, class_index);
    const double shares =
        smoothing_sums_of(problem, SMOOTHING_LM_SHARES)[(uint64_t)item * problem->rows + u].value;
    return share.weight * exp(share.exponent) - shares * exp(smoothing_log_probability(&row, class_index));
}

#endif
