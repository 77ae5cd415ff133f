/* The stages of `ctc_loss` and `ctc_align` on the GPU. */
#include "kernels/loss/cuda/backend.h"
#include "kernels/ctc/ctc.h"
#include "kernels/ctc/cuda/stages.h"

static uint64_t occupancy_blocks(const loss_work *work) {
    return divide_up(work->problem.with_grad ? GREATER(work->problem.frames, 1) : 1, LOSS_WARPS);
}

static uint64_t fused_blocks(const loss_work *work) {
    return work->is_fused && !work->single_launch;
}

static uint64_t scaled_blocks(const loss_work *work) {
    return work->tries_scaled;
}

static const loss_program loss = {
    .kind = LOSS_CTC,
    .stages = {{loss_one_block, loss_launch_validate, 0.02, LOSS_AT_ONCE},
               {fused_blocks, ctc_launch_fused, 1, LOSS_FAST_PATH},
               {loss_row_blocks, ctc_launch_emissions, 0.8, LOSS_AT_ONCE},
               {scaled_blocks, ctc_launch_scaled_forward_backward, 0.2, LOSS_FAST_PATH},
               {loss_wavefront_blocks, ctc_launch_alpha_beta, 0.3, LOSS_IN_WAVEFRONTS},
               {occupancy_blocks, ctc_launch_occupancies, 0.3, LOSS_AT_ONCE}},
    .is_fused = ctc_fits_fused};

static const loss_program align = {
    .kind = LOSS_ALIGN,
    .stages = {{loss_one_block, loss_launch_validate, 0.02, LOSS_AT_ONCE},
               {loss_row_blocks, ctc_launch_emissions, 0.8, LOSS_AT_ONCE},
               {loss_wavefront_blocks, ctc_launch_viterbi, 0.3, LOSS_IN_WAVEFRONTS},
               {loss_one_block, ctc_launch_backtrace, 0.1, LOSS_AT_ONCE}}};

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
