/* The stages of `tdt_loss` on the GPU. */
#include "kernels/loss/cuda/backend.h"
#include "kernels/rnnt/cuda/stages.h"
#include "kernels/tdt/cuda/stages.h"

static uint64_t occupancy_blocks(const loss_work *work) {
    const uint64_t rows =
        loss_has_row_factors(&work->problem) ? (uint64_t)work->problem.frames * work->problem.rows : 0;
    return GREATER(divide_up(rows, LOSS_NODES_PER_BLOCK), 1);
}

const loss_program tdt_loss_program = {
    .stages = {{loss_one_block, loss_launch_validate, 0.02, LOSS_AT_ONCE},
               {loss_row_blocks, rnnt_launch_arcs, 0.4, LOSS_AT_ONCE},
               {loss_node_blocks, tdt_launch_arcs, 0.2, LOSS_AT_ONCE},
               {loss_wavefront_blocks, tdt_launch_alpha_beta, 0.3, LOSS_IN_WAVEFRONTS},
               {occupancy_blocks, tdt_launch_occupancies, 0.3, LOSS_AT_ONCE},
               {rnnt_factor_blocks, rnnt_launch_factors, 0.1, LOSS_AT_ONCE},
               {loss_gradient_blocks, rnnt_launch_gradient, 0.6, LOSS_AT_ONCE}}};
