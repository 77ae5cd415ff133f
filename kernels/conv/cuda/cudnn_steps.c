#include "kernels/conv/cuda/cudnn_steps.h"

#include "kernels/conv/conv.h"
#include "kernels/conv/cuda/cudnn.h"
#include "kernels/conv/cuda/plan.h"

/* cuDNN's work cannot be cut into slices. It takes a fraction of the estimate, which is for kiln's kernels.
 */
#define MAX_SLICED_JOB_US 20000.0

static void launch_passes(const void *memory, gpu_part part) {
    const conv_cudnn_state *state = memory;
    for (conv_pass pass = CONV_PASS_Y; pass <= CONV_PASS_DW; pass++)
        if (conv_wants_pass(&state->problem, pass) &&
            !conv_cudnn_launch(&state->problem, pass, state->workspace, part.stream))
            state->steps->failure =
                "cuDNN could not run the layer; set cudnn to false for kiln's own kernels";
}

/* Such a layer multiplies by no padding. */
static bool is_pointwise(const conv_problem *problem) {
    for (const conv_axis *axis = problem->axes; axis < problem->axes + 2; axis++)
        if (axis->taps != 1 || axis->stride != 1 || axis->padding != 0)
            return false;
    return true;
}

/* Only weights are multiplied by the zeros around dy. Under a stride cuDNN may pad the weights too. */
static conv_search search_for(const conv_problem *problem) {
    const conv_axis *down = &problem->axes[0], *across = &problem->axes[1];
    if (down->stride == 1 && across->stride == 1)
        return (conv_search){.values = problem->w.data,
                             .count = (uint64_t)problem->filters * problem->channels *
                                      (uint32_t)(down->taps * across->taps),
                             .dtype = problem->w.dtype};
    return (conv_search){.values = problem->dx.data,
                         .count = (uint64_t)problem->images * problem->channels *
                                  (uint32_t)(down->input * across->input),
                         .dtype = problem->dx.dtype};
}

bool conv_prepare_cudnn(conv_cudnn_state *state, const op_job *job, arena *workspace, gpu_steps *steps) {
    const double cost_us = job->cost_us[BACKEND_CUDA];
    if (job->low_memory || (!op_job_is_whole(job) && cost_us > MAX_SLICED_JOB_US))
        return false;
    *state = (conv_cudnn_state){.problem = conv_problem_of(job), .steps = steps, .redo = {job, NULL, true}};
    const conv_problem *problem = &state->problem;
    const uint64_t results = (uint64_t)problem->images * problem->filters *
                             (uint32_t)(problem->axes[0].output * problem->axes[1].output);
    /* cuDNN's fused bias would transpose these tensors, which costs more than a pass over y. */
    const bool adds_bias = problem->has_bias && problem->x.dtype == KILN_F32 && problem->x.strides[3] == 1 &&
                           problem->x.strides[1] > 1 && is_pointwise(problem) && results <= INT32_MAX;
    state->problem.has_bias &= !adds_bias;
    size_t bytes = 1;
    for (conv_pass pass = CONV_PASS_Y; pass <= CONV_PASS_DW; pass++)
        if (conv_wants_pass(problem, pass) && (!conv_cudnn_has_plan(problem, pass, &bytes) ||
                                               (workspace->base && !conv_cudnn_fits(problem, pass))))
            return false;
    state->workspace = arena_take(workspace, bytes, 1);
    gpu_steps_add(steps, (gpu_step){launch_passes, state, 1, 0.3 * cost_us});
    gpu_steps_add(steps, (gpu_step){conv_launch_add_bias, problem,
                                    adds_bias ? divide_up(results, CONV_SWEPT_VALUES) : 0, 0.02 * cost_us});
    if (problem->wants_db) {
        state->db = conv_plan_db(problem, workspace);
        gpu_steps_add(
            steps, (gpu_step){conv_launch_sum_dy, &state->db, conv_block_count(&state->db), 0.02 * cost_us});
        gpu_steps_add(steps,
                      (gpu_step){conv_launch_sum_splits, &state->db, conv_split_sum_blocks(&state->db), 0});
    }
    if (problem->wants_dx && !is_pointwise(problem)) {
        state->search = search_for(problem);
        gpu_steps_add(steps, (gpu_step){conv_launch_search, &state->search,
                                        divide_up(state->search.count, CONV_SWEPT_VALUES), 0.02 * cost_us});
        state->search.trigger = conv_reserve_redo(&state->redo, workspace, steps);
    }
    return true;
}
