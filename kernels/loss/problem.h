/* One request for a loss, an alignment or a decoding as the backends see it, and the rules that they share.
 *
 * An item is one sequence of the batch. Its lattice is indexed by the frame t and by u, the number of labels
 * emitted so far. A log-probability of LOG_ZERO masks a state, a node or an arc out of it. */
#ifndef KILN_LOSS_PROBLEM_H
#define KILN_LOSS_PROBLEM_H

#include "kernels/common/casts.h"
#include "kernels/common/log_sum.h"

typedef enum loss_kind {
    LOSS_CTC,
    LOSS_ALIGN,
    LOSS_RNNT,
    LOSS_SIMPLE,
    LOSS_TDT,
    LOSS_PRUNING, /* starts from given occupancies */
    LOSS_DECODE
} loss_kind;

/* Past the first, a label uses up its frame. */
typedef enum loss_topology { LOSS_REGULAR, LOSS_MODIFIED, LOSS_CONSTRAINED } loss_topology;

enum { LOSS_MAX_DURATIONS = 32, LOSS_MAX_BEAM = 128 };

typedef enum loss_reduction { LOSS_UNREDUCED, LOSS_SUM, LOSS_MEAN, LOSS_MEAN_BY_LENGTH } loss_reduction;

/* [item, frame, row, class]. An axis that the tensor lacks has the stride 0. */
typedef struct loss_values {
    void *data;
    int64_t item_stride, frame_stride, row_stride, class_stride;
} loss_values;

/* [item] or [item, position] */
typedef struct loss_list {
    void *data;
    int64_t item_stride, position_stride;
    kiln_dtype dtype;
    bool present;
} loss_list;

/* A value for each of the two arcs out of an RNN-T node, or for each of the two CTC states at one u. */
typedef struct __attribute__((aligned(16))) loss_pair {
    double blank, label;
} loss_pair;

/* log p(v) = (x(v) - shift) - log_sum */
typedef struct loss_norm {
    double shift, log_sum;
} loss_norm;

/* The simple loss's three scales, and the workspace of kernels/rnnt/smoothing.h. */
typedef struct loss_smoothing {
    double joint_scale, lm_only_scale, am_only_scale;
    struct smoothing_sum *sums;     /* the results of all the passes, one after another */
    double *frame_uses;             /* [items, frames] */
    struct smoothing_use *row_uses; /* [items, rows] */
    double *lm_grad;                /* the CPU keeps it here until the unigram's part is known */
} loss_smoothing;

/* An item's hypotheses are the rows of `tokens` and `frames`, and the positions of `lengths`. */
typedef struct loss_decoding {
    uint32_t beam; /* 0: greedy */
    uint32_t nbest;
    double log_blank_skip; /* +inf for none */
    loss_values tokens, frames;
    loss_list lengths;
} loss_decoding;

typedef struct loss_problem {
    loss_kind kind;
    kiln_dtype dtype; /* of the values and their gradients */
    uint32_t items, frames, classes;
    uint32_t rows;       /* in a frame of the logits: 1 for CTC; for the simple loss, those of lm */
    uint32_t max_labels; /* the most that an item may have */
    uint32_t all_labels; /* where they are concatenated */
    uint32_t blank;
    uint32_t prune_width;    /* 0: the simple loss gives no starts */
    uint32_t duration_count; /* TDT's logits have these after the `classes` */
    loss_reduction reduction;
    loss_topology topology;
    bool normalized, zero_infinity, with_grad, concatenated, with_occupancies;
    bool gives_factors, takes_factors; /* of kernels/rnnt/factors.h */
    double label_boost;                /* 1 + fastemit */
    double clamp;                      /* infinite for none */
    double delay_penalty, sigma;

    loss_values logits, lm; /* the simple loss has am for its logits */
    loss_list labels, input_lengths, label_lengths, grad_scale, durations;
    loss_list starts; /* given to RNN-T; a result of the simple loss and of pruning */

    loss_values grad, lm_grad; /* grad may be the logits themselves */
    loss_list loss;            /* or the scores. Under a reduction, the backend supplies f64 for it. */
    loss_list reduced;
    loss_list path, frame_scores;
    loss_values blank_occupancies, label_occupancies; /* given to pruning; results of the simple loss */
    union {
        loss_smoothing smoothing; /* of the simple loss */
        loss_decoding decoding;
        loss_values factors;
    };
} loss_problem;

/* An item's own lengths, once checked. */
typedef struct loss_lengths {
    uint32_t frames, labels;
} loss_lengths;

typedef enum loss_status_kind {
    LOSS_VALID,
    LOSS_BAD_INPUT_LENGTH,
    LOSS_LABELS_RUN_OUT, /* `position` is how many of the concatenated labels were left */
    LOSS_BAD_LABEL_LENGTH,
    LOSS_BAD_PRUNE_WIDTH, /* `found` is the least width that serves */
    LOSS_BAD_LABEL,
    LOSS_BAD_START,
    LOSS_BAD_DURATION
} loss_status_kind;

/* The result of validating an item: its first error in the order of the kinds above, or LOSS_VALID. */
typedef struct loss_status {
    loss_status_kind kind;
    uint32_t item, position;
    int64_t found;
    loss_lengths lengths;
} loss_status;

/* A request is refused for the error of least rank. That is the error of its first bad item, or else, among
 * the items that need a greater prune_width, that of the item that needs the most. */
PORTABLE uint64_t loss_error_rank(const loss_status *status) {
    return (status->kind == LOSS_BAD_PRUNE_WIDTH ? (uint64_t)(UINT32_MAX - status->found) << 32 : 0) |
           status->item;
}

PORTABLE bool loss_is_ctc(const loss_problem *problem) {
    return problem->kind == LOSS_CTC || problem->kind == LOSS_ALIGN;
}

/* The width of the widest lattice. CTC can emit no more labels than it has frames. */
PORTABLE uint32_t loss_u_count(const loss_problem *problem) {
    return 1 + (loss_is_ctc(problem) ? LESSER(problem->max_labels, problem->frames) : problem->max_labels);
}

/* The type of the losses. */
PORTABLE kiln_dtype loss_wide_dtype(const loss_problem *problem) {
    return problem->dtype == KILN_F64 ? KILN_F64 : KILN_F32;
}

/* Whether a transducer's rows get their factors, for the gradient or as a result. */
PORTABLE bool loss_has_row_factors(const loss_problem *problem) {
    return problem->with_grad || problem->gives_factors;
}

/* Occupancies need beta as well as alpha. */
PORTABLE bool loss_wants_occupancies(const loss_problem *problem) {
    return loss_has_row_factors(problem) || problem->prune_width > 0 || problem->with_occupancies;
}

/* Whether an RNN-T lattice's arcs are other than the log-probabilities of its nodes. */
PORTABLE bool loss_alters_arcs(const loss_problem *problem) {
    return problem->topology != LOSS_REGULAR || problem->delay_penalty != 0;
}

/* The weight of a node's label arc. `next_blank` is the blank's log-probability at (frame, u + 1). */
PORTABLE double loss_label_arc(const loss_problem *problem, loss_lengths lengths, uint32_t frame,
                               double label, double next_blank) {
    const double delayed = label + problem->delay_penalty * (0.5 * (lengths.frames - 1.0) - frame);
    return problem->topology == LOSS_CONSTRAINED ? delayed + next_blank : delayed;
}

/* How often a node's two log-probabilities are counted, given its arcs' occupancies and that of the label
 * arc at u - 1. */
PORTABLE loss_pair loss_emissions(const loss_problem *problem, loss_pair own, double label_before) {
    own.blank += problem->topology == LOSS_CONSTRAINED ? label_before : 0.0;
    return own;
}

/* exp() of a log-occupancy, skipped where it underflows, as in most of a long lattice. The result is capped
 * at 1, which the rounding of very large sums could pass. */
PORTABLE double loss_occupancy(double logarithm) {
    return logarithm > -746.0 ? exp(LESSER(logarithm, 0.0)) : 0.0;
}

PORTABLE int64_t loss_row_offset(const loss_values *values, uint32_t item, uint32_t frame, uint32_t row) {
    return item * values->item_stride + frame * values->frame_stride + row * values->row_stride;
}

PORTABLE int64_t loss_list_offset(const loss_list *list, uint32_t item, uint32_t position) {
    return item * list->item_stride + position * list->position_stride;
}

/* The caller may rewrite a list at any time, so each entry is read once, checked, and then kept. */
PORTABLE int64_t loss_list_read(const loss_list *list, uint32_t item, uint32_t position) {
    int64_t offset = loss_list_offset(list, item, position);
    return list->dtype == KILN_I32 ? ((const volatile int32_t *)list->data)[offset]
                                   : ((const volatile int64_t *)list->data)[offset];
}

PORTABLE void loss_list_write_index(const loss_list *list, uint32_t item, uint32_t position, int32_t index) {
    ((int32_t *)list->data)[loss_list_offset(list, item, position)] = index;
}

PORTABLE void loss_list_write_value(const loss_list *list, uint32_t item, uint32_t position, double value) {
    store_double(list->data, list->dtype, loss_list_offset(list, item, position), value);
}

PORTABLE int64_t loss_read_label_length(const loss_problem *problem, uint32_t item) {
    return problem->label_lengths.present ? loss_list_read(&problem->label_lengths, item, 0)
                                          : (int64_t)problem->max_labels;
}

/* Where concatenated labels end that start at `first`. It stays within them whatever `length` is. */
PORTABLE uint32_t loss_label_end(const loss_problem *problem, uint32_t first, int64_t length) {
    return first + (uint32_t)LESSER(GREATER(length, 0), (int64_t)(problem->all_labels - first));
}

/* The narrowest pruning window that a path fits through, or INT32_MAX if none does. */
PORTABLE uint32_t loss_least_width(const loss_problem *problem, loss_lengths lengths) {
    if (lengths.labels == 0 || problem->topology == LOSS_MODIFIED)
        return 1;
    if (problem->topology == LOSS_CONSTRAINED)
        return 2;
    return lengths.frames > 0 ? (uint32_t)divide_up(lengths.labels, lengths.frames) + 1 : INT32_MAX;
}

/* The result holds the lengths if its kind is LOSS_VALID. `first_label` is 0 unless labels are concatenated.
 */
PORTABLE loss_status loss_check_lengths(const loss_problem *problem, uint32_t item, uint32_t first_label) {
    int64_t frames = problem->frames, labels = loss_read_label_length(problem, item);
    if (problem->input_lengths.present)
        frames = loss_list_read(&problem->input_lengths, item, 0);
    loss_status status = {LOSS_VALID, item, 0, 0, {(uint32_t)frames, (uint32_t)labels}};
    if (frames < 0 || frames > problem->frames) {
        status.kind = LOSS_BAD_INPUT_LENGTH;
        status.found = frames;
    } else if (problem->concatenated && (labels < 0 || labels > problem->all_labels - first_label)) {
        status.kind = LOSS_LABELS_RUN_OUT;
        status.position = problem->all_labels - first_label;
        status.found = labels;
    } else if (labels < 0 || labels > problem->max_labels) {
        status.kind = LOSS_BAD_LABEL_LENGTH;
        status.found = labels;
    } else if (problem->prune_width > 0 && problem->prune_width < loss_least_width(problem, status.lengths)) {
        status.kind = LOSS_BAD_PRUNE_WIDTH;
        status.found = loss_least_width(problem, status.lengths);
    }
    return status;
}

PORTABLE bool loss_is_label(const loss_problem *problem, int64_t label) {
    return label >= 0 && label < problem->classes && label != problem->blank;
}

/* All starts past the labels mask the whole frame, so one value serves for them. `start` is not negative. */
PORTABLE uint32_t loss_bounded_start(int64_t start, uint32_t labels) {
    return start > labels ? labels + 1 : (uint32_t)start;
}

/* Durations ascend from 0 or 1, and have 1 among them. `before` is the previous one, or -1. */
PORTABLE bool loss_is_duration(const loss_problem *problem, uint32_t position, int64_t before,
                               int64_t duration) {
    if (before >= 1)
        return duration > before;
    return duration == 1 || (duration == 0 && position == 0 && problem->duration_count > 1);
}

/* Copies the durations as it checks them. All that pass the last frame close their arcs, so one value serves
 * for them. */
PORTABLE void loss_copy_durations(const loss_problem *problem, uint32_t *copy, loss_status *status) {
    int64_t before = -1;
    for (uint32_t position = 0; position < problem->duration_count && status->kind == LOSS_VALID;
         position++) {
        const int64_t duration = loss_list_read(&problem->durations, 0, position);
        if (!loss_is_duration(problem, position, before, duration)) {
            status->kind = LOSS_BAD_DURATION;
            status->position = position;
            status->found = duration;
        }
        before = duration;
        copy[position] = (uint32_t)LESSER(duration, (int64_t)problem->frames + 1);
    }
}

/* A reduction divides each item's loss by the first of these, and their sum by the second. */
PORTABLE double loss_item_divisor(const loss_problem *problem, uint32_t item) {
    const int64_t length =
        problem->reduction == LOSS_MEAN_BY_LENGTH ? loss_read_label_length(problem, item) : 1;
    return (double)GREATER(length, 1);
}

PORTABLE double loss_sum_divisor(const loss_problem *problem) {
    return problem->reduction >= LOSS_MEAN ? problem->items : 1;
}

/* The sum of every `stride`-th item's share of the reduced loss. */
PORTABLE double loss_partial_sum(const loss_problem *problem, uint32_t first, uint32_t stride) {
    double sum = 0;
    for (uint32_t item = first; item < problem->items; item += stride)
        sum += ((const double *)problem->loss.data)[item] / loss_item_divisor(problem, item);
    return sum;
}

/* Only f64 values take their scale in float64, so the others get the same bits from either type of scale. */
PORTABLE double loss_grad_scale(const loss_problem *problem, uint32_t item) {
    const loss_list *scales = &problem->grad_scale;
    const bool exact = problem->dtype == KILN_F64;
    double scale = 1.0;
    if (scales->present)
        scale = load_double(scales->data, scales->dtype, loss_list_offset(scales, item, 0));
    if (problem->reduction >= LOSS_MEAN)
        scale = (exact ? scale : (double)(float)scale) /
                (loss_item_divisor(problem, item) * loss_sum_divisor(problem));
    return exact ? scale : (double)(float)scale;
}

/* An item's loss. Its log-likelihood is NaN if it holds a NaN or +inf, and LOG_ZERO if it has no path. */
PORTABLE double loss_of_likelihood(const loss_problem *problem, double log_likelihood) {
    if (log_likelihood == LOG_ZERO && problem->zero_infinity)
        return 0.0;
    if (log_likelihood > 0 && !problem->normalized && problem->delay_penalty == 0)
        return 0.0;
    return problem->kind == LOSS_ALIGN ? log_likelihood : 0.0 - log_likelihood;
}

/* What softmax needs of a row. log p(v) = (x(v) - peak) - log1p(rest).
 *
 * The peak's own 1 is left out of the sum, so that a confident row keeps its small probabilities, and the
 * small gradient of its peak, to their relative accuracy. */
typedef struct loss_row_sum {
    double peak; /* the greatest value; LOG_ZERO if all are -inf */
    double rest; /* the sum of exp(x - peak) over all but one greatest value; NaN with a NaN or +inf */
} loss_row_sum;

PORTABLE double loss_row_shift(const loss_problem *problem, loss_row_sum row) {
    return problem->normalized || row.peak == LOG_ZERO ? 0.0 : row.peak;
}

PORTABLE double loss_row_log_sum(const loss_problem *problem, loss_row_sum row) {
    return problem->normalized || row.peak == LOG_ZERO ? 0.0 : log1p(row.rest);
}

#endif
