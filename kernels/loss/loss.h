/* What the descriptors and backends of the losses share on the host. */
#ifndef KILN_LOSS_LOSS_H
#define KILN_LOSS_LOSS_H

#include "kernels/common/arena.h"
#include "kernels/loss/problem.h"
#include "kernels/op.h"

/* Each operator takes some of these. */
enum loss_param {
    LOSS_LOGITS,
    LOSS_LABELS,
    LOSS_INPUT_LENGTHS,
    LOSS_LABEL_LENGTHS,
    LOSS_BLANK,
    LOSS_NORMALIZED,
    LOSS_ZERO_INFINITY,
    LOSS_MAX_LABEL_LENGTH,
    LOSS_GRAD,
    LOSS_GRAD_SCALE,
    LOSS_REDUCTION,
    LOSS_FASTEMIT,
    LOSS_CLAMP,
    LOSS_STARTS,
    LOSS_TOPOLOGY,
    LOSS_DELAY_PENALTY,
    LOSS_RETURN_FACTORS,
    LOSS_LM,
    LOSS_PRUNE_WIDTH,
    LOSS_LM_ONLY_SCALE,
    LOSS_AM_ONLY_SCALE,
    LOSS_RETURN_OCCUPANCIES,
    LOSS_DURATIONS,
    LOSS_SIGMA,
    LOSS_BEAM,
    LOSS_NBEST,
    LOSS_BLANK_SKIP,
    LOSS_FACTORS,
    LOSS_PARAM_COUNT,

    /* An operator without logits has its first tensor in their place. */
    LOSS_AM = LOSS_LOGITS,
    LOSS_BLANK_OCCUPANCIES = LOSS_LOGITS,
    LOSS_LABEL_OCCUPANCIES = LOSS_LM
};

enum {
    LOSS_OUT_LOSS,
    LOSS_OUT_GRAD,
    LOSS_OUT_LM_GRAD,
    LOSS_OUT_STARTS,
    LOSS_OUT_BLANK_OCCUPANCIES,
    LOSS_OUT_LABEL_OCCUPANCIES
};

enum { ALIGN_OUT_PATH, ALIGN_OUT_FRAME_SCORES, ALIGN_OUT_SCORE };

enum { DECODE_OUT_SCORES, DECODE_OUT_TOKENS, DECODE_OUT_FRAMES, DECODE_OUT_LENGTHS };

enum { PRUNING_OUT_STARTS };

enum { RNNT_OUT_FACTORS = LOSS_OUT_GRAD + 1, GRADIENT_OUT_GRAD = 0 };

extern const op ctc_loss_op, ctc_align_op, ctc_decode_op, rnnt_loss_op, rnnt_gradient_op, rnnt_simple_loss_op,
    rnnt_prune_starts_op, tdt_loss_op;

/* Each operator's stages on the CPU, and on the GPU. */
extern const struct loss_method ctc_loss_method, ctc_align_method, ctc_decode_method, rnnt_loss_method,
    rnnt_gradient_method, rnnt_simple_loss_method, rnnt_prune_starts_method, tdt_loss_method;
extern const struct loss_program ctc_loss_program, ctc_align_program, ctc_decode_program, rnnt_loss_program,
    rnnt_gradient_program, rnnt_simple_loss_program, rnnt_prune_starts_program, tdt_loss_program;

/* ctc_align, ctc_loss and rnnt_loss each take a prefix of the first table. */
extern const op_param loss_params[LOSS_LM], simple_loss_params[LOSS_DURATIONS],
    pruning_params[LOSS_LM_ONLY_SCALE], tdt_params[LOSS_BEAM], decode_params[LOSS_FACTORS],
    gradient_params[LOSS_PARAM_COUNT];

/* Checks the arguments, and fills in the outputs, the costs and the batch key. */
bool loss_plan(op_job *job);
bool loss_sample(op_job *job, unsigned index);

/* These are the first and the last part of loss_plan. */
bool loss_check_arguments(op_job *job);
bool loss_plan_costs(op_job *job, const loss_problem *problem);

/* An operator's programs for these are a loss_method and a loss_program. */
void loss_cpu_measure(op_batch *batch);
void loss_cpu_run(op_batch *batch);
void loss_cuda_measure(op_batch *batch);
void loss_cuda_run(op_batch *batch);

/* The fields of a loss's descriptor that follow from its kind and its stages. */
#define LOSS_OPERATOR(kind, method, program)                                                        \
    .variant = (kind), .routed_by_shape = true, .mirrors_regions = true, .plan = loss_plan,         \
    .can_enqueue = op_always_enqueues, .sample = loss_sample,                                       \
    .backends = {{loss_cpu_measure, loss_cpu_run}, {OP_IF_CUDA(loss_cuda_measure, loss_cuda_run)}}, \
    .programs = {&(method), OP_IF_CUDA(&(program))}

/* How many of a row's logits are TDT's durations. */
int64_t loss_duration_count(const op_job *job);

/* The job must be planned. The pointers and the strides of the results are valid only once it runs. */
loss_problem loss_problem_of(const op_job *job);

/* Lays out the arrays that `problem` points to: the items' losses under a reduction, and those of smoothing.
 */
void loss_take_arrays(loss_problem *problem, arena *workspace);

/* Sets the error that `status` describes. */
void loss_describe_status(const loss_problem *problem, const loss_status *status, error *err);

#endif
