#include "kernels/conv/cuda/redo_step.h"

#include "kernels/conv/conv.h"
#include "kernels/conv/cuda/plan.h"

/* The redo is planned only when it runs, as the pinned scratch has no room for a third pass. */
static void launch_redo(const void *memory, gpu_part part) {
    const conv_redo_step *self = memory;
    const conv_problem problem = conv_problem_of(self->job);
    conv_redo redo = conv_plan_redo(&problem);
    redo.flag = self->flag;
    redo.edges_only &= !self->may_be_anywhere;
    conv_launch_redo(&redo, part);
}

/* Puts the redo just past the last step, where it runs only if the trigger counts it in. The steps lie in
 * the pinned scratch, and are counted again after each wait for the stream. A whole job always launches it.
 */
conv_redo_trigger conv_reserve_redo(conv_redo_step *self, arena *workspace, gpu_steps *steps) {
    const double products_per_us = 2e5, entries_per_us = 2e3;
    const conv_problem problem = conv_problem_of(self->job);
    const conv_work work = conv_plan_redo(&problem).work;
    const double entries = (double)problem.groups * work.parts * work.rows * work.columns;
    const double products = (double)problem.groups * work.rows * work.columns * problem.filters *
                            problem.axes[0].taps * problem.axes[1].taps;
    const unsigned count = steps->count;
    gpu_steps_add(steps, (gpu_step){launch_redo, self, conv_block_count(&work),
                                    entries / entries_per_us + products / products_per_us});
    if (op_job_is_whole(self->job)) {
        self->flag = ARENA_TAKE(workspace, unsigned, 1);
        return (conv_redo_trigger){self->flag, CONV_REDO_FLAG};
    }
    const conv_redo_trigger trigger = {&steps->count, steps->count};
    steps->count = count;
    return trigger;
}
