/* Gives a loss request its results. */
#include "kernels/loss/loss.h"
#include "kernels/rnnt/factors.h"

/* More lengths than this are not worth reading while other requests wait. */
enum { MAX_PREVIEWED_ITEMS = 1 << 16 };

/* The workspace grows with the longest item, which the shape of concatenated labels does not tell. */
static void bound_label_lengths(op_job *job) {
    const op_arg *lengths = &job->args[LOSS_LABEL_LENGTHS];
    const layout *shape = &lengths->tensor.layout;
    op_arg *bound = &job->args[LOSS_MAX_LABEL_LENGTH];
    if (op_layout(job, LOSS_LABELS)->rank != 1 || bound->present || !lengths->preview ||
        shape->shape[0] > MAX_PREVIEWED_ITEMS)
        return;
    bound->present = true;
    for (int64_t item = 0; item < shape->shape[0]; item++) {
        const aligned_element entry = copy_element(lengths->preview, shape->dtype, item * shape->strides[0]);
        const int64_t length = load_integer(&entry, shape->dtype, 0);
        bound->integer = GREATER(bound->integer, length);
    }
}

static op_output result(bool produced, kiln_dtype dtype, const layout *shape, int rank) {
    op_output output = {.produced = produced, .tensor.layout = {.dtype = dtype, .rank = rank}};
    memcpy(output.tensor.layout.shape, shape->shape, (size_t)rank * sizeof *shape->shape);
    return output;
}

static void plan_hypotheses(op_output *outputs, const loss_problem *problem, kiln_dtype wide) {
    const layout tokens = {.shape = {problem->items, problem->decoding.nbest, problem->frames}};
    outputs[DECODE_OUT_SCORES] = result(true, wide, &tokens, 2);
    outputs[DECODE_OUT_TOKENS] = outputs[DECODE_OUT_FRAMES] = result(true, KILN_I32, &tokens, 3);
    outputs[DECODE_OUT_LENGTHS] = result(true, KILN_I32, &tokens, 2);
}

static void plan_losses(op_job *job, const loss_problem *problem, kiln_dtype wide) {
    const layout *logits = op_layout(job, LOSS_LOGITS);
    op_output *outputs = job->outputs;
    outputs[LOSS_OUT_LOSS] = result(true, wide, logits, 1);
    if (problem->reduction != LOSS_UNREDUCED)
        outputs[LOSS_OUT_LOSS].tensor.layout.shape[0] = 1;
    outputs[LOSS_OUT_GRAD] = result(problem->with_grad, problem->dtype, logits, logits->rank);
    if (problem->kind != LOSS_SIMPLE) {
        outputs[LOSS_OUT_GRAD].may_replace = &job->args[LOSS_LOGITS];
        outputs[RNNT_OUT_FACTORS] = result(problem->gives_factors, wide, logits, 4);
        outputs[RNNT_OUT_FACTORS].tensor.layout.shape[3] = RNNT_FACTORS + problem->duration_count;
        return;
    }
    layout nodes = {.shape = {problem->items, problem->frames, problem->rows}};
    outputs[LOSS_OUT_LM_GRAD] = result(problem->with_grad, problem->dtype, op_layout(job, LOSS_LM), 3);
    outputs[LOSS_OUT_STARTS] = result(problem->prune_width > 0, KILN_I32, logits, 2);
    outputs[LOSS_OUT_BLANK_OCCUPANCIES] = result(problem->with_occupancies, wide, &nodes, 3);
    nodes.shape[2]--;
    outputs[LOSS_OUT_LABEL_OCCUPANCIES] = result(problem->with_occupancies, wide, &nodes, 3);
}

static void plan_outputs(op_job *job, const loss_problem *problem) {
    const layout *logits = op_layout(job, LOSS_LOGITS);
    const kiln_dtype wide = loss_wide_dtype(problem);
    if (problem->takes_factors) {
        job->outputs[GRADIENT_OUT_GRAD] = result(true, problem->dtype, logits, 4);
        job->outputs[GRADIENT_OUT_GRAD].may_replace = &job->args[LOSS_LOGITS];
    } else if (problem->kind == LOSS_ALIGN) {
        job->outputs[ALIGN_OUT_PATH] = result(true, KILN_I32, logits, 2);
        job->outputs[ALIGN_OUT_FRAME_SCORES] = result(true, wide, logits, 2);
        job->outputs[ALIGN_OUT_SCORE] = result(true, wide, logits, 1);
    } else if (problem->kind == LOSS_PRUNING) {
        job->outputs[PRUNING_OUT_STARTS] = result(true, KILN_I32, logits, 2);
    } else if (problem->kind == LOSS_DECODE) {
        plan_hypotheses(job->outputs, problem, wide);
    } else {
        plan_losses(job, problem, wide);
    }
}

bool loss_plan(op_job *job) {
    if (!loss_check_arguments(job))
        return false;
    bound_label_lengths(job);
    loss_problem problem = loss_problem_of(job);
    plan_outputs(job, &problem);
    job->batch_key = problem.dtype;
    return loss_plan_costs(job, &problem);
}
