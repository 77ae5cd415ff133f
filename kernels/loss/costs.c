/* Estimates a loss request's time on each backend, and refuses one that is too large. */
#include "kernels/loss/loss.h"

/* Zero strides let a few bytes describe any amount of work. */
#define MAX_VALUES 0x1p40

/* Padded labels are all validated, even if there are more than frames. */
static double costed_u_count(const loss_problem *problem) {
    return problem->concatenated ? loss_u_count(problem) : problem->max_labels + 1.0;
}

/* A frame of beam search compares each pair of entries. */
static double beam_work(const loss_problem *problem) {
    const double beam = problem->kind == LOSS_DECODE ? problem->decoding.beam : 0;
    return beam * (5 + 0.1 * beam);
}

/* The estimate is for one thread with AVX2. */
static double cpu_cost_us(const loss_problem *problem, double values, double stored) {
    double items = problem->items, frames = problem->frames, u_count = costed_u_count(problem);
    bool is_ctc = loss_is_ctc(problem);
    double nodes = items * frames * (is_ctc ? u_count : fmin(u_count, problem->rows));
    double steps = items * (is_ctc ? frames : frames + u_count);
    double rows_us =
        (problem->logits.class_stride > 1 ? 1.5e-3 : 4.5e-4) * stored + 0.015 * stored / problem->classes;
    double alpha_beta_us =
        (problem->kind == LOSS_ALIGN ? 0.4 : 1) * (0.0045 * nodes + (is_ctc ? 0.08 : 0.15) * steps);
    if (problem->kind == LOSS_TDT)
        alpha_beta_us += 0.02 * nodes * problem->duration_count;
    double pass_us = (problem->dtype == KILN_F64 ? 6 : 1) * (rows_us + alpha_beta_us);
    if (problem->kind == LOSS_SIMPLE)
        pass_us += 1.5e-4 * values + 2e-3 * stored + 0.008 * nodes + 0.5 * items +
                   (problem->smoothing.joint_scale < 1 ? 0.01 * stored : 0);
    if (problem->kind == LOSS_PRUNING)
        pass_us = 1e-3 * values;
    if (problem->kind == LOSS_DECODE)
        pass_us += 1e-3 * stored + 0.02 * items * frames * beam_work(problem);
    return 1 + items * (0.5 + 3e-3 * u_count) + 3e-3 * problem->all_labels +
           (problem->with_grad && !problem->takes_factors ? 2 : 1) * pass_us;
}

/* The GPU's work beyond its passes over the logits and over a plain lattice. */
static double gpu_arithmetic_us(const loss_problem *problem, double values, double stored, double nodes) {
    if (problem->kind == LOSS_SIMPLE)
        return 2e-6 * values + (problem->smoothing.am_only_scale > 0 ? 6e-5 * stored : 0);
    if (problem->kind == LOSS_DECODE)
        return 2e-6 * stored * (problem->decoding.beam + 1);
    return problem->kind == LOSS_PRUNING ? 2e-6 * values : 6e-5 * nodes * problem->duration_count;
}

bool loss_plan_costs(op_job *job, const loss_problem *problem) {
    bool is_ctc = loss_is_ctc(problem);
    double items = problem->items, frames = problem->frames, u_count = costed_u_count(problem);
    double values = items * frames * problem->rows * problem->classes, stored = values;
    double nodes = items * (frames + 1) * u_count, steps = is_ctc ? frames : frames + u_count;
    if (problem->kind == LOSS_SIMPLE)
        stored = items * (frames + problem->rows) * problem->classes;
    if (problem->kind == LOSS_DECODE)
        nodes *= 1 + problem->decoding.beam;
    if (problem->prune_width > 0)
        values += nodes * LESSER(problem->prune_width, u_count);
    if (values + stored + nodes > 2 * MAX_VALUES)
        return FAIL(&job->err, KILN_TOO_LARGE,
                    "%s: the request has %.0f values and nodes, and the limit is %.0f",
                    job->op->params[LOSS_LOGITS].name, (values + stored + nodes) / 2, MAX_VALUES);

    bool exact = problem->dtype == KILN_F64;
    double passes = !problem->with_grad ? 1 : is_ctc || problem->takes_factors ? 2 : 3;
    double bytes = stored * (double)dtype_size(problem->dtype);
    double crossings = job->args[LOSS_LOGITS].on_gpu ? 0
                       : bytes > OP_MAX_MIRROR_BYTES ? passes
                                                     : fmin(passes, 2);
    job->cost_us[BACKEND_CUDA] = 1 + passes * bytes / 2.5e6 + crossings * bytes / 4.5e4 +
                                 gpu_arithmetic_us(problem, values, stored, nodes) +
                                 (is_ctc ? 2e-5 : 3e-5) * nodes + items * (2e-3 + 1e-4 * u_count);
    double step_us = problem->kind == LOSS_TDT ? 0.5 + 0.15 * problem->duration_count : exact ? 1 : 0.2;
    if (problem->kind == LOSS_DECODE)
        step_us = problem->decoding.beam > 0 ? 1.5 + 0.008 * beam_work(problem) : 0.01;
    job->latency_us[BACKEND_CUDA] = (problem->takes_factors ? 0 : step_us * steps) + 4e-3 * u_count;
    job->cost_us[BACKEND_CPU] = cpu_cost_us(problem, values, stored);
    /* Where all its products underflow, the simple loss takes an exponential for each value. */
    job->worst_cpu_us = job->cost_us[BACKEND_CPU] + (problem->kind == LOSS_SIMPLE ? 0.03 * values : 0);
    return true;
}
