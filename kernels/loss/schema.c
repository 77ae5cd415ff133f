/* The parameters of the losses, and the requests that warm them up. */
#include "kernels/loss/loss.h"
#include "kernels/rnnt/factors.h"

static const char *const reductions[] = {[LOSS_UNREDUCED] = "none",
                                         [LOSS_SUM] = "sum",
                                         [LOSS_MEAN] = "mean",
                                         [LOSS_MEAN_BY_LENGTH] = "mean_by_length",
                                         NULL};

static const char *const topologies[] = {
    [LOSS_REGULAR] = "regular", [LOSS_MODIFIED] = "modified", [LOSS_CONSTRAINED] = "constrained", NULL};

enum { WIDE_DTYPES = 1 << KILN_F32 | 1 << KILN_F64 };

#define VALUES(name) \
    { name, PARAM_TENSOR, .required = true, .dtypes = VALUE_DTYPES }
#define INPUT_LENGTHS [LOSS_INPUT_LENGTHS] = {"input_lengths", PARAM_TENSOR, .dtypes = LABEL_DTYPES}
#define LABEL_LENGTHS [LOSS_LABEL_LENGTHS] = {"label_lengths", PARAM_TENSOR, .dtypes = LABEL_DTYPES}
#define BLANK [LOSS_BLANK] = {"blank", PARAM_INT, .min = -INFINITY, .max = INFINITY}
#define NORMALIZED [LOSS_NORMALIZED] = {.name = "normalized", .kind = PARAM_BOOL}
#define TOPOLOGY [LOSS_TOPOLOGY] = {"topology", PARAM_CHOICE, .choices = topologies}
#define DELAY_PENALTY [LOSS_DELAY_PENALTY] = {"delay_penalty", PARAM_FLOAT, .min = 0, .max = 1e6}

#define CLAMP [LOSS_CLAMP] = {"clamp", PARAM_FLOAT, .min = -INFINITY, .max = INFINITY}
#define RETURN_FACTORS [LOSS_RETURN_FACTORS] = {.name = "return_factors", .kind = PARAM_BOOL}
#define STARTS [LOSS_STARTS] = {"starts", PARAM_TENSOR, .dtypes = LABEL_DTYPES}

#define EVERY_GRADIENT                                                                                 \
    [LOSS_LABELS] = {"labels", PARAM_TENSOR, .required = true, .dtypes = LABEL_DTYPES}, INPUT_LENGTHS, \
    LABEL_LENGTHS,                                                                                     \
    BLANK, [LOSS_MAX_LABEL_LENGTH] = {"max_label_length", PARAM_INT, .min = 0, .max = INFINITY},       \
    [LOSS_GRAD_SCALE] = {"grad_scale", PARAM_TENSOR, .dtypes = WIDE_DTYPES},                           \
    [LOSS_REDUCTION] = {"reduction", PARAM_CHOICE, .choices = reductions}

#define EVERY_LOSS EVERY_GRADIENT, [LOSS_GRAD] = {.name = "grad", .kind = PARAM_BOOL}

#define LOSS_OF_LOGITS                                                                \
    [LOSS_LOGITS] = VALUES("logits"), EVERY_LOSS,                                     \
    NORMALIZED, [LOSS_ZERO_INFINITY] = {.name = "zero_infinity", .kind = PARAM_BOOL}, \
    [LOSS_FASTEMIT] = {"fastemit", PARAM_FLOAT, .min = 0, .max = 1e30}, CLAMP

const op_param loss_params[LOSS_LM] = {
    LOSS_OF_LOGITS, STARTS, TOPOLOGY, DELAY_PENALTY, RETURN_FACTORS,
};

const op_param gradient_params[LOSS_PARAM_COUNT] = {
    [LOSS_LOGITS] = VALUES("logits"),
    EVERY_GRADIENT,
    CLAMP,
    STARTS,
    [LOSS_FACTORS] = {"factors", PARAM_TENSOR, .required = true, .dtypes = WIDE_DTYPES},
};

const op_param simple_loss_params[LOSS_DURATIONS] = {
    [LOSS_AM] = VALUES("am"),
    EVERY_LOSS,
    TOPOLOGY,
    DELAY_PENALTY,
    [LOSS_LM] = VALUES("lm"),
    [LOSS_PRUNE_WIDTH] = {"prune_width", PARAM_INT, .min = 1, .max = 1e9},
    [LOSS_LM_ONLY_SCALE] = {"lm_only_scale", PARAM_FLOAT, .min = 0, .max = 1},
    [LOSS_AM_ONLY_SCALE] = {"am_only_scale", PARAM_FLOAT, .min = 0, .max = 1},
    [LOSS_RETURN_OCCUPANCIES] = {.name = "return_occupancies", .kind = PARAM_BOOL},
};

const op_param pruning_params[LOSS_LM_ONLY_SCALE] = {
    [LOSS_BLANK_OCCUPANCIES] = {"blank_occupancies", PARAM_TENSOR, .required = true, .dtypes = WIDE_DTYPES},
    INPUT_LENGTHS,
    LABEL_LENGTHS,
    TOPOLOGY,
    [LOSS_LABEL_OCCUPANCIES] = {"label_occupancies", PARAM_TENSOR, .required = true, .dtypes = WIDE_DTYPES},
    [LOSS_PRUNE_WIDTH] = {"prune_width", PARAM_INT, .required = true, .min = 1, .max = 1e9},
};

const op_param tdt_params[LOSS_BEAM] = {
    LOSS_OF_LOGITS,
    RETURN_FACTORS,
    [LOSS_DURATIONS] = {"durations", PARAM_TENSOR, .required = true, .dtypes = LABEL_DTYPES},
    [LOSS_SIGMA] = {"sigma", PARAM_FLOAT, .min = 0, .max = 1e6},
};

const op_param decode_params[LOSS_FACTORS] = {
    [LOSS_LOGITS] = VALUES("logits"),
    INPUT_LENGTHS,
    BLANK,
    NORMALIZED,
    [LOSS_BEAM] = {"beam", PARAM_INT, .min = 1, .max = LOSS_MAX_BEAM},
    [LOSS_NBEST] = {"nbest", PARAM_INT, .min = 1, .max = LOSS_MAX_BEAM},
    [LOSS_BLANK_SKIP] = {"blank_skip", PARAM_FLOAT, .min = 0, .max = 1},
};

static op_arg tensor_arg(layout shape) {
    return (op_arg){.present = true, .is_tensor = true, .tensor.layout = shape};
}

static op_arg number_arg(int64_t value) {
    return (op_arg){.present = true, .integer = value, .real = (double)value};
}

/* The options that have kernels of their own. */
static void add_sample_options(op_arg *args, loss_kind kind, layout values, unsigned index) {
    if (kind == LOSS_RNNT || kind == LOSS_SIMPLE)
        args[LOSS_TOPOLOGY] = number_arg(LOSS_MODIFIED);
    if (kind == LOSS_RNNT) {
        args[LOSS_REDUCTION] = number_arg(LOSS_SUM);
        args[LOSS_RETURN_FACTORS] = number_arg(true);
        args[LOSS_STARTS] = tensor_arg((layout){.dtype = KILN_I32, .rank = 2, .shape = {1, 2}});
    } else if (kind == LOSS_SIMPLE) {
        args[LOSS_LM] = tensor_arg(values);
        args[LOSS_PRUNE_WIDTH] = number_arg(2);
        args[LOSS_AM_ONLY_SCALE] = number_arg(1);
    } else if (kind == LOSS_DECODE && index > 0) {
        args[LOSS_BEAM] = number_arg(2);
    }
}

/* Each type has kernels of its own. The labels will be zeros, so the blank is the last class. */
bool loss_sample(op_job *job, unsigned index) {
    const loss_kind kind = job->op->variant;
    static const kiln_dtype dtypes[] = {KILN_F32, KILN_F16, KILN_BF16, KILN_F64, KILN_F32};
    static const int32_t durations[] = {1};
    enum { DTYPES = sizeof dtypes / sizeof dtypes[0], MANY_CLASSES = 1000 };
    enum { WITHOUT_GRADIENT = 4 }; /* the sample in which CTC with many classes takes no fast path */
    /* CTC has a second set of samples, which are too large for its fused kernel. The simple loss's samples
     * load the kernels of pruning. */
    if (index >= (kind == LOSS_CTC ? 2 * DTYPES : kind == LOSS_PRUNING ? 0 : DTYPES))
        return false;
    op_arg *args = job->args;
    const layout values = {.dtype = dtypes[index % DTYPES],
                           .rank = kind == LOSS_RNNT || kind == LOSS_TDT ? 4 : 3,
                           .shape = {1, 2, index < DTYPES ? 2 : MANY_CLASSES, kind == LOSS_TDT ? 3 : 2}};
    args[LOSS_LOGITS] = tensor_arg(values);
    args[LOSS_BLANK] = number_arg(-1);
    if (kind != LOSS_DECODE)
        args[LOSS_LABELS] = tensor_arg((layout){.dtype = KILN_I32, .rank = 2, .shape = {1, 1}});
    if (job->op->params == gradient_params) {
        args[LOSS_FACTORS] = tensor_arg(
            (layout){values.dtype == KILN_F64 ? KILN_F64 : KILN_F32, 4, {1, 2, 2, RNNT_FACTORS}, {0}});
        return true;
    }
    if (kind != LOSS_DECODE && kind != LOSS_ALIGN && index % DTYPES == WITHOUT_GRADIENT)
        args[LOSS_GRAD] = number_arg(false);
    if (kind == LOSS_TDT) {
        args[LOSS_DURATIONS] = tensor_arg((layout){.dtype = KILN_I32, .rank = 1, .shape = {1}});
        args[LOSS_DURATIONS].preview = (const char *)durations;
    }
    add_sample_options(args, kind, values, index);
    return true;
}
