/* The stages of `rnnt_loss` and `rnnt_simple_loss` on the GPU. */
#include "kernels/loss/cuda/backend.h"
#include "kernels/rnnt/cuda/stages.h"

static uint64_t node_blocks(const loss_work *work) {
    return divide_up((uint64_t)work->problem.frames * work->u_count, RNNT_NODES_PER_BLOCK);
}

static uint64_t mask_blocks(const loss_work *work) {
    return work->problem.starts.present ? node_blocks(work) : 0;
}

static uint64_t normalize_blocks(const loss_work *work) {
    return GREATER(divide_up(work->log_total_count, LOSS_WARPS), 1);
}

static uint64_t gradient_blocks(const loss_work *work) {
    return work->problem.with_grad ? loss_row_blocks(work) : 0;
}

const loss_program rnnt_loss_program = {
    .stages = {{loss_one_block, loss_launch_validate, 0.02, LOSS_AT_ONCE},
               {mask_blocks, rnnt_launch_mask, 0.1, LOSS_AT_ONCE},
               {loss_row_blocks, rnnt_launch_arcs, 0.4, LOSS_AT_ONCE},
               {loss_wavefront_blocks, rnnt_launch_alpha_beta, 0.1, LOSS_IN_WAVEFRONTS},
               {normalize_blocks, rnnt_launch_normalize, 0.02, LOSS_AT_ONCE},
               {gradient_blocks, rnnt_launch_gradient, 0.6, LOSS_AT_ONCE}}};

static uint64_t tiles(uint64_t length) {
    return divide_up(length, LOSS_GEMM_TILE);
}

static uint64_t peak_blocks(const loss_work *work) {
    return divide_up((uint64_t)work->problem.frames + work->u_count, LOSS_WARPS);
}

static uint64_t simple_arc_blocks(const loss_work *work) {
    return tiles(work->problem.frames) * tiles(work->u_count);
}

static uint64_t occupancy_blocks(const loss_work *work) {
    return work->directions == 2 ? node_blocks(work) : 0;
}

static uint64_t total_blocks(const loss_work *work) {
    return work->problem.with_grad ? peak_blocks(work) : 0;
}

static uint64_t simple_gradient_blocks(const loss_work *work) {
    const loss_problem *problem = &work->problem;
    return problem->with_grad ? (tiles(problem->frames) + tiles(problem->rows)) * tiles(problem->classes) : 0;
}

static uint64_t window_blocks(const loss_work *work) {
    return work->problem.prune_width > 0 ? divide_up(work->problem.frames, LOSS_WARPS) : 0;
}

static uint64_t start_blocks(const loss_work *work) {
    return work->problem.prune_width > 0;
}

const loss_program rnnt_simple_loss_program = {
    .stages = {{loss_one_block, loss_launch_validate, 0.02, LOSS_AT_ONCE},
               {peak_blocks, simple_launch_peaks, 0.1, LOSS_AT_ONCE},
               {simple_arc_blocks, simple_launch_arcs, 0.4, LOSS_AT_ONCE},
               {loss_wavefront_blocks, rnnt_launch_alpha_beta, 0.1, LOSS_IN_WAVEFRONTS},
               {normalize_blocks, rnnt_launch_normalize, 0.02, LOSS_AT_ONCE},
               {occupancy_blocks, simple_launch_occupancies, 0.1, LOSS_AT_ONCE},
               {total_blocks, simple_launch_totals, 0.05, LOSS_AT_ONCE},
               {simple_gradient_blocks, simple_launch_gradients, 0.7, LOSS_AT_ONCE},
               {window_blocks, simple_launch_windows, 0.1, LOSS_AT_ONCE},
               {start_blocks, simple_launch_starts, 0.02, LOSS_AT_ONCE}}};
