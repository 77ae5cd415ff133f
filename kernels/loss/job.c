/* Turns a job's arguments into a loss_problem, and a failed check of its data into its error. */
#include "kernels/loss/loss.h"
#include "kernels/rnnt/factors.h"
#include "kernels/rnnt/smoothing.h"

#include <inttypes.h>

/* A tensor of rank 3 has frames or rows, and not both. */
static loss_values values_of(const op_tensor *tensor, bool has_frames) {
    const int64_t *strides = tensor->layout.strides;
    if (tensor->layout.rank == 4)
        return (loss_values){tensor->data, strides[0], strides[1], strides[2], strides[3]};
    return (loss_values){tensor->data, strides[0], has_frames ? strides[1] : 0, has_frames ? 0 : strides[1],
                         strides[2]};
}

/* [item, frame, row] */
static loss_values nodes_of(const op_tensor *tensor) {
    const int64_t *strides = tensor->layout.strides;
    return (loss_values){tensor->data, strides[0], strides[1], strides[2], 0};
}

/* [item, row, frame] */
static loss_values hypotheses_of(const op_tensor *tensor) {
    const int64_t *strides = tensor->layout.strides;
    return (loss_values){tensor->data, strides[0], strides[2], strides[1], 0};
}

static loss_list list_of(const op_tensor *tensor, bool present) {
    const layout *shape = &tensor->layout;
    return (loss_list){tensor->data, shape->strides[0], shape->rank > 1 ? shape->strides[1] : 0, shape->dtype,
                       present};
}

static loss_list given_list(const op_job *job, enum loss_param param) {
    return list_of(&job->args[param].tensor, job->args[param].present);
}

static loss_list result_list(const op_job *job, int result) {
    return list_of(&job->outputs[result].tensor, job->outputs[result].produced);
}

int64_t loss_duration_count(const op_job *job) {
    return job->args[LOSS_FACTORS].present ? op_layout(job, LOSS_FACTORS)->shape[3] - RNNT_FACTORS
                                           : op_layout(job, LOSS_DURATIONS)->shape[0];
}

static void add_settings(loss_problem *problem, const op_job *job) {
    const op_arg *args = job->args;
    const layout *logits = &args[LOSS_LOGITS].tensor.layout, *labels = &args[LOSS_LABELS].tensor.layout;
    int64_t blank = args[LOSS_BLANK].integer;
    problem->dtype = logits->dtype;
    problem->items = (uint32_t)logits->shape[0];
    problem->frames = (uint32_t)logits->shape[1];
    problem->rows = logits->rank == 4 ? (uint32_t)logits->shape[2] : 1;
    problem->duration_count = (uint32_t)loss_duration_count(job);
    problem->classes = (uint32_t)logits->shape[logits->rank - 1] - problem->duration_count;
    problem->blank = (uint32_t)(blank < 0 ? blank + problem->classes : blank);
    problem->max_labels = (uint32_t)labels->shape[1];
    problem->reduction = (loss_reduction)args[LOSS_REDUCTION].integer;
    if (labels->rank == 1) {
        const op_arg *bound = &args[LOSS_MAX_LABEL_LENGTH];
        problem->concatenated = true;
        problem->all_labels = (uint32_t)labels->shape[0];
        problem->max_labels =
            (uint32_t)(bound->present ? LESSER(bound->integer, labels->shape[0]) : labels->shape[0]);
        problem->labels.position_stride = labels->strides[0];
        problem->labels.item_stride = 0;
    }
    if (layout_elements(&args[LOSS_GRAD_SCALE].tensor.layout) == 1)
        problem->grad_scale.item_stride = 0;
    problem->label_boost = 1.0 + args[LOSS_FASTEMIT].real;
    problem->clamp = args[LOSS_CLAMP].present ? args[LOSS_CLAMP].real : (double)INFINITY;
    problem->normalized = args[LOSS_NORMALIZED].integer;
    problem->zero_infinity = args[LOSS_ZERO_INFINITY].integer;
    problem->topology = (loss_topology)args[LOSS_TOPOLOGY].integer;
    problem->delay_penalty = args[LOSS_DELAY_PENALTY].real;
    problem->prune_width = (uint32_t)args[LOSS_PRUNE_WIDTH].integer;
    problem->sigma = args[LOSS_SIGMA].real;
}

static void add_simple_loss(loss_problem *problem, const op_job *job) {
    const double lm_only = job->args[LOSS_LM_ONLY_SCALE].real, am_only = job->args[LOSS_AM_ONLY_SCALE].real;
    problem->smoothing = (loss_smoothing){
        .joint_scale = 1 - (lm_only + am_only), .lm_only_scale = lm_only, .am_only_scale = am_only};
    problem->rows = (uint32_t)op_layout(job, LOSS_LM)->shape[1];
    problem->lm = values_of(&job->args[LOSS_LM].tensor, false);
    problem->lm_grad = values_of(&job->outputs[LOSS_OUT_LM_GRAD].tensor, false);
    problem->starts = result_list(job, LOSS_OUT_STARTS);
    problem->with_occupancies = job->args[LOSS_RETURN_OCCUPANCIES].integer;
    problem->blank_occupancies = nodes_of(&job->outputs[LOSS_OUT_BLANK_OCCUPANCIES].tensor);
    problem->label_occupancies = nodes_of(&job->outputs[LOSS_OUT_LABEL_OCCUPANCIES].tensor);
}

static void add_loss(loss_problem *problem, const op_job *job) {
    problem->with_grad = !job->args[LOSS_GRAD].present || job->args[LOSS_GRAD].integer;
    problem->gives_factors = job->args[LOSS_RETURN_FACTORS].integer;
    problem->takes_factors = job->args[LOSS_FACTORS].present;
    if (problem->takes_factors)
        problem->factors = values_of(&job->args[LOSS_FACTORS].tensor, true);
    else
        *(problem->reduction == LOSS_UNREDUCED ? &problem->loss : &problem->reduced) =
            result_list(job, LOSS_OUT_LOSS);
    if (problem->gives_factors)
        problem->factors = values_of(&job->outputs[RNNT_OUT_FACTORS].tensor, true);
    problem->grad =
        values_of(&job->outputs[problem->takes_factors ? GRADIENT_OUT_GRAD : LOSS_OUT_GRAD].tensor, true);
    if (problem->kind == LOSS_TDT) {
        problem->durations = given_list(job, LOSS_DURATIONS);
        problem->durations.position_stride = problem->durations.item_stride;
    }
    if (problem->kind == LOSS_SIMPLE)
        add_simple_loss(problem, job);
    if (problem->kind != LOSS_CTC && !job->args[LOSS_STARTS].present)
        problem->max_labels = LESSER(problem->max_labels, problem->rows - 1);
}

static void add_pruning(loss_problem *problem, const op_job *job) {
    problem->rows = problem->classes;
    problem->classes = 1;
    problem->max_labels = problem->rows - 1;
    problem->blank_occupancies = nodes_of(&job->args[LOSS_BLANK_OCCUPANCIES].tensor);
    problem->label_occupancies = nodes_of(&job->args[LOSS_LABEL_OCCUPANCIES].tensor);
    problem->starts = result_list(job, PRUNING_OUT_STARTS);
}

static void add_decoding(loss_problem *problem, const op_job *job) {
    const op_arg *skip = &job->args[LOSS_BLANK_SKIP];
    problem->loss = result_list(job, DECODE_OUT_SCORES);
    problem->decoding = (loss_decoding){.beam = (uint32_t)job->args[LOSS_BEAM].integer,
                                        .nbest = (uint32_t)GREATER(job->args[LOSS_NBEST].integer, 1),
                                        .log_blank_skip = skip->present ? log(skip->real) : (double)INFINITY,
                                        .tokens = hypotheses_of(&job->outputs[DECODE_OUT_TOKENS].tensor),
                                        .frames = hypotheses_of(&job->outputs[DECODE_OUT_FRAMES].tensor),
                                        .lengths = result_list(job, DECODE_OUT_LENGTHS)};
}

loss_problem loss_problem_of(const op_job *job) {
    const loss_kind kind = job->op->variant;
    loss_problem problem = {.kind = kind,
                            .logits = values_of(&job->args[LOSS_LOGITS].tensor, true),
                            .labels = given_list(job, LOSS_LABELS),
                            .input_lengths = given_list(job, LOSS_INPUT_LENGTHS),
                            .label_lengths = given_list(job, LOSS_LABEL_LENGTHS),
                            .grad_scale = given_list(job, LOSS_GRAD_SCALE),
                            .starts = given_list(job, LOSS_STARTS)};
    add_settings(&problem, job);
    if (kind == LOSS_ALIGN) {
        problem.path = result_list(job, ALIGN_OUT_PATH);
        problem.frame_scores = result_list(job, ALIGN_OUT_FRAME_SCORES);
        problem.loss = result_list(job, ALIGN_OUT_SCORE);
    } else if (kind == LOSS_PRUNING) {
        add_pruning(&problem, job);
    } else if (kind == LOSS_DECODE) {
        add_decoding(&problem, job);
    } else {
        add_loss(&problem, job);
    }
    return problem;
}

void loss_take_arrays(loss_problem *problem, arena *workspace) {
    if (problem->reduction != LOSS_UNREDUCED)
        problem->loss = (loss_list){ARENA_TAKE(workspace, double, problem->items), 1, 0, KILN_F64, true};
    if (problem->kind != LOSS_SIMPLE)
        return;
    loss_smoothing *smoothing = &problem->smoothing;
    const bool has_uses = smoothing_has_unigram_grad(problem);
    smoothing->sums = ARENA_TAKE(workspace, smoothing_sum, smoothing_sums_before(problem, SMOOTHING_PASSES));
    smoothing->frame_uses = ARENA_TAKE(workspace, double, has_uses ? smoothing_frames(problem) : 0);
    smoothing->row_uses = ARENA_TAKE(workspace, smoothing_use, has_uses ? smoothing_rows(problem) : 0);
}

static void refuse_label(error *err, const loss_problem *problem, const loss_status *status) {
    strbuf item = {""};
    if (!problem->concatenated)
        strbuf_append(&item, "%" PRIu32 ", ", status->item);
    error_set(err, KILN_BAD_ARGUMENT,
              "labels[%s%" PRIu32 "]: found %" PRId64 ", expected a class from 0 to %" PRIu32
              " other than the blank, %" PRIu32,
              item.text, status->position, status->found, problem->classes - 1, problem->blank);
}

static void refuse_prune_width(error *err, const loss_problem *problem, const loss_status *status) {
    loss_lengths lengths = status->lengths;
    if (status->found == INT32_MAX)
        error_set(err, KILN_BAD_ARGUMENT,
                  "prune_width: found %" PRIu32 ", and no width serves item %" PRIu32 ", which has %" PRIu32
                  " labels and no frames",
                  problem->prune_width, status->item, lengths.labels);
    else
        error_set(err, KILN_BAD_ARGUMENT,
                  "prune_width: found %" PRIu32 ", expected at least %" PRId64 " for item %" PRIu32
                  ", which has %" PRIu32 " labels in %" PRIu32 " frames",
                  problem->prune_width, status->found, status->item, lengths.labels, lengths.frames);
}

void loss_describe_status(const loss_problem *problem, const loss_status *status, error *err) {
    bool of_frames = status->kind == LOSS_BAD_INPUT_LENGTH;
    if (status->kind == LOSS_BAD_PRUNE_WIDTH)
        refuse_prune_width(err, problem, status);
    else if (status->kind == LOSS_BAD_LABEL)
        refuse_label(err, problem, status);
    else if (status->kind == LOSS_LABELS_RUN_OUT)
        error_set(err, KILN_BAD_ARGUMENT,
                  "label_lengths[%" PRIu32 "]: found %" PRId64 ", expected a length from 0 to %" PRIu32
                  ", which is what the earlier items leave of the %" PRIu32 " labels",
                  status->item, status->found, status->position, problem->all_labels);
    else if (status->kind == LOSS_BAD_START)
        error_set(err, KILN_BAD_ARGUMENT,
                  "starts[%" PRIu32 ", %" PRIu32 "]: found %" PRId64 ", expected at least 0", status->item,
                  status->position, status->found);
    else if (status->kind == LOSS_BAD_DURATION)
        error_set(err, KILN_BAD_ARGUMENT,
                  "durations[%" PRIu32 "]: found %" PRId64
                  ", expected durations that ascend from 0 or 1, with 1 among them",
                  status->position, status->found);
    else
        error_set(err, KILN_BAD_ARGUMENT,
                  "%s[%" PRIu32 "]: found %" PRId64 ", expected a length from 0 to %" PRIu32,
                  of_frames ? "input_lengths" : "label_lengths", status->item, status->found,
                  of_frames ? problem->frames : problem->max_labels);
}
