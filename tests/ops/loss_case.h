/* Seeded random requests for the losses, and their answers by plain float64 arithmetic. */
#ifndef KILN_TESTS_OPS_LOSS_CASE_H
#define KILN_TESTS_OPS_LOSS_CASE_H

#include "kernels/loss/loss.h"

typedef enum logit_style {
    MILD,
    SPREAD,
    FUSED_INTEGERS,
    MASKED,
    STEEP,
    FAR_APART,
    LOGIT_STYLE_COUNT
} logit_style;

typedef struct loss_case {
    loss_kind kind;
    kiln_dtype dtype;
    logit_style style;
    int64_t items, frames, max_labels, classes, blank;
    int64_t width; /* R, given to either RNN-T operator; 0 for none */
    bool ragged, normalized, zero_infinity, with_grad, scaled, nonfinite;
    double fastemit, clamp; /* 0 for none */

    /* From loss_case_build. The values are dense, and rounded to the type. */
    int64_t rows;
    double *logits, *lm, *scales, *labels, *starts, *input_lengths, *label_lengths;
    op_job job;
    void *stored[LOSS_PARAM_COUNT];
} loss_case;

/* Dense, for one item. */
typedef struct loss_answer {
    double loss;
    double *grad, *lm_grad, *frame_scores;
    int32_t *path, *starts;
    bool starts_are_close; /* some window is so near the best that rounding may choose it */
} loss_answer;

loss_case loss_case_draw(uint64_t *seed, loss_kind kind, int64_t max_frames, int64_t max_labels,
                         int64_t max_classes);

/* Stores the tensors with random strides and alignments. */
void loss_case_build(loss_case *self, uint64_t *seed);

/* Points the job at the stored tensors again, to run it once more. */
void loss_case_rewind(loss_case *self);

void loss_case_free(loss_case *self);

/* Of a tensor with any strides, the element that is number `index` in row-major order. */
int64_t offset_of_element(const layout *tensor, int64_t index);

/* The answer's arrays hold zeros beforehand. */
void ctc_reference(const loss_case *asked, int64_t item, loss_answer *answer);
void rnnt_reference(const loss_case *asked, int64_t item, loss_answer *answer);

static inline double plain_log_add(double a, double b) {
    return a == LOG_ZERO ? b : b == LOG_ZERO ? a : fmax(a, b) + log1p(exp(-fabs(a - b)));
}

/* False if the row holds a NaN or +inf. `shift` is what alignment takes off a logit. */
static inline bool plain_log_softmax(double *row, int64_t classes, bool normalized, double *shift) {
    double peak = LOG_ZERO, total = 0;
    bool valid = true;
    for (int64_t v = 0; v < classes; v++) {
        valid &= row[v] < INFINITY;
        peak = fmax(peak, row[v]);
    }
    *shift = normalized || peak == LOG_ZERO ? 0 : peak;
    for (int64_t v = 0; v < classes; v++)
        total += exp(row[v] - peak);
    for (int64_t v = 0; !normalized && peak > LOG_ZERO && v < classes; v++)
        row[v] = (row[v] - peak) - log(total);
    return valid;
}

#endif
