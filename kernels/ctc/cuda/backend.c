/* The stages of `ctc_loss` and `ctc_align` on the GPU. */
#include "kernels/loss/cuda/backend.h"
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

const loss_program ctc_loss_program = {
    .stages = {{loss_one_block, loss_launch_validate, 0.02, LOSS_AT_ONCE},
               {fused_blocks, ctc_launch_fused, 1, LOSS_FAST_PATH},
               {loss_row_blocks, ctc_launch_emissions, 0.8, LOSS_AT_ONCE},
               {scaled_blocks, ctc_launch_scaled_forward_backward, 0.2, LOSS_FAST_PATH},
               {loss_wavefront_blocks, ctc_launch_alpha_beta, 0.3, LOSS_IN_WAVEFRONTS},
               {occupancy_blocks, ctc_launch_occupancies, 0.3, LOSS_AT_ONCE}},
    .is_fused = ctc_fits_fused};

const loss_program ctc_align_program = {
    .stages = {{loss_one_block, loss_launch_validate, 0.02, LOSS_AT_ONCE},
               {loss_row_blocks, ctc_launch_emissions, 0.8, LOSS_AT_ONCE},
               {loss_wavefront_blocks, ctc_launch_viterbi, 0.3, LOSS_IN_WAVEFRONTS},
               {loss_one_block, ctc_launch_backtrace, 0.1, LOSS_AT_ONCE}}};
