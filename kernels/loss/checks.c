/* Checks the arguments of a loss request against each other. */
#include "kernels/loss/loss.h"
#include "kernels/rnnt/factors.h"

#include <inttypes.h>

/* This limit leaves room in 32 bits for a sum of two sizes, and for rounding one up. */
enum { MAX_SIZE = 1 << 30 };

/* A slice cannot end within a row, so the length of a row is limited. */
enum { MAX_CLASSES = 1 << 24 };

static bool refuse_shape(op_job *job, enum loss_param param, const char *expected) {
    strbuf beside = {""};
    if (param != LOSS_LOGITS)
        strbuf_append(&beside, " beside %s of %s", job->op->params[LOSS_LOGITS].name,
                      layout_shape_text(op_layout(job, LOSS_LOGITS)).text);
    return FAIL(&job->err, KILN_BAD_ARGUMENT, "%s: found the shape %s, expected %s%s",
                job->op->params[param].name, layout_shape_text(op_layout(job, param)).text, expected,
                beside.text);
}

static bool check_sizes(op_job *job, enum loss_param param) {
    const layout *tensor = op_layout(job, param);
    for (int axis = 0; axis < tensor->rank; axis++)
        if (tensor->shape[axis] > MAX_SIZE)
            return FAIL(&job->err, KILN_TOO_LARGE, "%s: found the shape %s and the limit for a size is %d",
                        job->op->params[param].name, layout_shape_text(tensor).text, MAX_SIZE);
    return true;
}

static bool check_shape(op_job *job, enum loss_param param, int rank, const char *expected) {
    const layout *tensor = op_layout(job, param);
    if (!job->args[param].present)
        return true;
    if (tensor->rank != rank || tensor->shape[0] != op_layout(job, LOSS_LOGITS)->shape[0])
        return refuse_shape(job, param, expected);
    return check_sizes(job, param);
}

static bool check_labels(op_job *job) {
    if (op_layout(job, LOSS_LABELS)->rank == 1 && job->args[LOSS_LABEL_LENGTHS].present)
        return check_sizes(job, LOSS_LABELS);
    return check_shape(job, LOSS_LABELS, 2, "[B, U], or one dimension with label_lengths,") &&
           (!job->args[LOSS_MAX_LABEL_LENGTH].present ||
            FAIL(&job->err, KILN_BAD_ARGUMENT,
                 "max_label_length: found beside padded labels, expected only with concatenated ones"));
}

static bool check_grad_scale(op_job *job) {
    const layout *scale = op_layout(job, LOSS_GRAD_SCALE);
    return (scale->rank <= 1 && layout_elements(scale) == 1) ||
           check_shape(job, LOSS_GRAD_SCALE, 1, "[B], or one value,");
}

static bool check_shapes(op_job *job, loss_kind kind) {
    const bool is_joint = kind == LOSS_RNNT || kind == LOSS_TDT;
    const char *first = kind == LOSS_PRUNING             ? "[B, T, U + 1]"
                        : kind == LOSS_TDT               ? "[B, T, U + 1, V + K]"
                        : !is_joint                      ? "[B, T, V]"
                        : job->args[LOSS_STARTS].present ? "[B, T, R, V]"
                                                         : "[B, T, U + 1, V]";
    if (!check_shape(job, LOSS_LOGITS, is_joint ? 4 : 3, first) || !check_labels(job) ||
        !check_shape(job, LOSS_INPUT_LENGTHS, 1, "[B]") || !check_shape(job, LOSS_LABEL_LENGTHS, 1, "[B]") ||
        !check_grad_scale(job) || !check_shape(job, LOSS_STARTS, 2, "[B, T]"))
        return false;
    if (job->args[LOSS_STARTS].present &&
        op_layout(job, LOSS_STARTS)->shape[1] != op_layout(job, LOSS_LOGITS)->shape[1])
        return refuse_shape(job, LOSS_STARTS, "[B, T]");
    return true;
}

static bool check_same_type(op_job *job) {
    const kiln_dtype first = op_layout(job, LOSS_LOGITS)->dtype, second = op_layout(job, LOSS_LM)->dtype;
    return second == first || FAIL(&job->err, KILN_BAD_ARGUMENT, "%s.dtype: found %s, expected %s, as %s has",
                                   job->op->params[LOSS_LM].name, dtype_name(second), dtype_name(first),
                                   job->op->params[LOSS_LOGITS].name);
}

static bool check_lm(op_job *job) {
    if (!check_shape(job, LOSS_LM, 3, "[B, U + 1, V]"))
        return false;
    if (op_layout(job, LOSS_LM)->shape[2] != op_layout(job, LOSS_AM)->shape[2])
        return refuse_shape(job, LOSS_LM, "[B, U + 1, V]");
    const double lm_only = job->args[LOSS_LM_ONLY_SCALE].real, am_only = job->args[LOSS_AM_ONLY_SCALE].real;
    return check_same_type(job) &&
           (lm_only + am_only <= 1 ||
            FAIL(&job->err, KILN_BAD_ARGUMENT,
                 "lm_only_scale and am_only_scale: found %g and %g, expected a sum of at most 1", lm_only,
                 am_only));
}

static bool check_occupancies(op_job *job) {
    const layout *blanks = op_layout(job, LOSS_BLANK_OCCUPANCIES),
                 *labels = op_layout(job, LOSS_LABEL_OCCUPANCIES);
    if (!check_shape(job, LOSS_LABEL_OCCUPANCIES, 3, "[B, T, U]"))
        return false;
    if (labels->shape[1] != blanks->shape[1] || labels->shape[2] != blanks->shape[2] - 1)
        return refuse_shape(job, LOSS_LABEL_OCCUPANCIES, "[B, T, U]");
    return check_same_type(job);
}

static bool check_factors(op_job *job) {
    const layout *logits = op_layout(job, LOSS_LOGITS), *factors = op_layout(job, LOSS_FACTORS);
    if (!job->args[LOSS_FACTORS].present)
        return true;
    if (factors->rank != 4 || memcmp(factors->shape, logits->shape, 3 * sizeof *logits->shape) != 0 ||
        factors->shape[3] < RNNT_FACTORS || factors->shape[3] > RNNT_FACTORS + LOSS_MAX_DURATIONS)
        return refuse_shape(job, LOSS_FACTORS, "4 values for each row, and one for each of TDT's durations,");
    return (factors->dtype == KILN_F64) == (logits->dtype == KILN_F64) ||
           FAIL(&job->err, KILN_BAD_ARGUMENT,
                "factors.dtype: found %s beside logits of %s, expected the type that the loss gives",
                dtype_name(factors->dtype), dtype_name(logits->dtype));
}

static bool check_durations(op_job *job) {
    const layout *durations = op_layout(job, LOSS_DURATIONS);
    if (durations->rank != 1 || durations->shape[0] == 0)
        return refuse_shape(job, LOSS_DURATIONS, "[K], with at least the duration 1,");
    return durations->shape[0] <= LOSS_MAX_DURATIONS ||
           FAIL(&job->err, KILN_TOO_LARGE, "durations: found %" PRId64 " of them and the limit is %d",
                durations->shape[0], LOSS_MAX_DURATIONS);
}

static bool check_beam(op_job *job) {
    const op_arg *beam = &job->args[LOSS_BEAM];
    const int64_t nbest = job->args[LOSS_NBEST].integer, frames = op_layout(job, LOSS_LOGITS)->shape[1];
    if (!beam->present && nbest > 1)
        return FAIL(&job->err, KILN_BAD_ARGUMENT,
                    "nbest: found %" PRId64
                    " without a beam, expected 1, since greedy decoding has one hypothesis",
                    nbest);
    if (beam->present && nbest > beam->integer)
        return FAIL(&job->err, KILN_BAD_ARGUMENT,
                    "nbest: found %" PRId64 ", expected at most the beam, %" PRId64, nbest, beam->integer);
    /* The tokens of the search are numbered in 32 bits. */
    return frames * beam->integer <= MAX_SIZE ||
           FAIL(&job->err, KILN_TOO_LARGE,
                "beam: found %" PRId64 " beside %" PRId64 " frames, and the limit for their product is %d",
                beam->integer, frames, MAX_SIZE);
}

/* Extra rows are padding. Extra labels are padding too, if lengths say how many of them count. */
static bool check_rows(op_job *job, enum loss_param param, int axis) {
    bool all_count = !job->args[LOSS_LABEL_LENGTHS].present && !job->args[LOSS_STARTS].present;
    int64_t least = 1 + (all_count ? op_layout(job, LOSS_LABELS)->shape[1] : 0);
    if (op_layout(job, param)->shape[axis] >= least)
        return true;
    strbuf expected = {""};
    strbuf_append(&expected, "at least %" PRId64 " along axis %d%s", least, axis,
                  all_count ? ", one more than the labels" : "");
    return refuse_shape(job, param, expected.text);
}

static bool check_settings(op_job *job) {
    const layout *logits = op_layout(job, LOSS_LOGITS);
    const int64_t durations = loss_duration_count(job);
    const int64_t classes = logits->shape[logits->rank - 1] - durations,
                  blank = job->args[LOSS_BLANK].integer;
    if (classes <= 0)
        return refuse_shape(job, LOSS_LOGITS,
                            durations > 0 ? "at least one class, for the blank, and then the durations"
                                          : "at least one class, for the blank");
    if (classes > MAX_CLASSES)
        return FAIL(&job->err, KILN_TOO_LARGE, "%s: found %" PRId64 " classes and the limit is %d",
                    job->op->params[LOSS_LOGITS].name, classes, MAX_CLASSES);
    if (blank < -classes || blank >= classes)
        return FAIL(&job->err, KILN_BAD_ARGUMENT,
                    "blank: found %" PRId64 ", expected a class from %" PRId64 " to %" PRId64, blank,
                    -classes, classes - 1);
    if (job->args[LOSS_CLAMP].present && job->args[LOSS_CLAMP].real <= 0)
        return FAIL(&job->err, KILN_BAD_ARGUMENT,
                    "clamp: found %g, expected a number above 0; leave it out to clip nothing",
                    job->args[LOSS_CLAMP].real);
    return true;
}

bool loss_check_arguments(op_job *job) {
    const loss_kind kind = job->op->variant;
    if (!check_shapes(job, kind))
        return false;
    switch (kind) {
    case LOSS_RNNT:
        return check_factors(job) && check_settings(job) && check_rows(job, LOSS_LOGITS, 2);
    case LOSS_SIMPLE:
        return check_settings(job) && check_lm(job) && check_rows(job, LOSS_LM, 1);
    case LOSS_TDT:
        return check_durations(job) && check_settings(job) && check_rows(job, LOSS_LOGITS, 2);
    case LOSS_PRUNING:
        return check_occupancies(job);
    case LOSS_DECODE:
        return check_settings(job) && check_beam(job);
    default:
        return check_settings(job);
    }
}
