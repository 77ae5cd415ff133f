/* The stages of `ctc_loss` and `ctc_align` on the GPU. */
#include "kernels/loss/cuda/backend.h"
#include "kernels/ctc/ctc.h"
#include "kernels/ctc/cuda/stages.h"

static uint64_t occupancy_blocks(const loss_work *work) {
    return divide_up(work->problem.with_grad ? GREATER(work->problem.frames, 1) : 1, LOSS_WARPS);
}

static uint64_t small_blocks(const loss_work *work) {
    return work->is_small && !work->runs_ahead;
}

static uint64_t shortcut_blocks(const loss_work *work) {
    return work->tries_shortcut;
}

static const loss_program loss = {.kind = LOSS_CTC,
                                  .stages = {{loss_one_block, loss_launch_admit, 0.02, LOSS_AT_ONCE},
                                             {small_blocks, ctc_launch_small, 1, LOSS_SHORTCUT},
                                             {loss_row_blocks, ctc_launch_emissions, 0.8, LOSS_AT_ONCE},
                                             {shortcut_blocks, ctc_launch_shortcut, 0.2, LOSS_SHORTCUT},
                                             {loss_sweep_blocks, ctc_launch_sweep, 0.3, LOSS_IN_WAVES},
                                             {occupancy_blocks, ctc_launch_occupancies, 0.3, LOSS_AT_ONCE}},
                                  .is_small = ctc_is_small};

static const loss_program align = {.kind = LOSS_ALIGN,
                                   .stages = {{loss_one_block, loss_launch_admit, 0.02, LOSS_AT_ONCE},
                                              {loss_row_blocks, ctc_launch_emissions, 0.8, LOSS_AT_ONCE},
                                              {loss_sweep_blocks, ctc_launch_best_sweep, 0.3, LOSS_IN_WAVES},
                                              {loss_one_block, ctc_launch_trace, 0.1, LOSS_AT_ONCE}}};

void ctc_loss_cuda_measure(op_batch *batch) {
    loss_cuda_measure(batch, &loss);
}

void ctc_loss_cuda_run(op_batch *batch) {
    loss_cuda_run(batch, &loss);
}

void ctc_align_cuda_measure(op_batch *batch) {
    loss_cuda_measure(batch, &align);
}

void ctc_align_cuda_run(op_batch *batch) {
    loss_cuda_run(batch, &align);
}
