/* The stages of `rnnt_loss`, `rnnt_gradient`, `rnnt_simple_loss` and `rnnt_prune_starts` on the GPU. */
#include "kernels/loss/cuda/backend.h"
#include "kernels/rnnt/cuda/stages.h"
#include "kernels/rnnt/smoothing.h"

static uint64_t mask_blocks(const loss_work *work) {
    return work->problem.starts.present ? loss_node_blocks(work) : 0;
}

static uint64_t alter_blocks(const loss_work *work) {
    return loss_alters_arcs(&work->problem) ? loss_node_blocks(work) : 0;
}

static uint64_t normalize_blocks(const loss_work *work) {
    return GREATER(divide_up(work->log_total_count, LOSS_WARPS), 1);
}

static uint64_t occupancy_blocks(const loss_work *work) {
    return loss_stores_occupancies(work) ? loss_node_blocks(work) : 0;
}

const loss_program rnnt_loss_program = {
    .stages = {{loss_one_block, loss_launch_validate, 0.02, LOSS_AT_ONCE},
               {mask_blocks, rnnt_launch_mask, 0.1, LOSS_AT_ONCE},
               {loss_row_blocks, rnnt_launch_arcs, 0.4, LOSS_AT_ONCE},
               {alter_blocks, rnnt_launch_alter_arcs, 0.1, LOSS_AT_ONCE},
               {loss_wavefront_blocks, rnnt_launch_alpha_beta, 0.1, LOSS_IN_WAVEFRONTS},
               {normalize_blocks, rnnt_launch_normalize, 0.02, LOSS_AT_ONCE},
               {occupancy_blocks, rnnt_launch_occupancies, 0.1, LOSS_AT_ONCE},
               {rnnt_factor_blocks, rnnt_launch_factors, 0.1, LOSS_AT_ONCE},
               {loss_gradient_blocks, rnnt_launch_gradient, 0.6, LOSS_AT_ONCE}}};

/* Some block has to report an error, also of logits that have no rows. */
static uint64_t reporting_row_blocks(const loss_work *work) {
    return GREATER(loss_row_blocks(work), 1);
}

const loss_program rnnt_gradient_program = {
    .stages = {{loss_one_block, loss_launch_validate, 0.02, LOSS_AT_ONCE},
               {reporting_row_blocks, rnnt_launch_gradient, 1, LOSS_AT_ONCE}}};

static uint64_t window_blocks(const loss_work *work) {
    return work->problem.prune_width > 0 ? divide_up(work->problem.frames, LOSS_WARPS) : 0;
}

static uint64_t start_blocks(const loss_work *work) {
    return work->problem.prune_width > 0;
}

const loss_program rnnt_prune_starts_program = {
    .stages = {{loss_one_block, loss_launch_validate, 0.02, LOSS_AT_ONCE},
               {window_blocks, rnnt_launch_windows, 1, LOSS_AT_ONCE},
               {start_blocks, rnnt_launch_starts, 0.2, LOSS_AT_ONCE}}};

static uint64_t tiles(uint64_t length) {
    return divide_up(length, LOSS_GEMM_TILE);
}

/* Each sum of a pass gets a warp, and the items' blocks share them out. */
static uint64_t smoothing_blocks(const loss_work *work, smoothing_pass pass) {
    return divide_up(smoothing_sum_count(&work->problem, pass),
                     (uint64_t)GREATER(work->problem.items, 1) * LOSS_WARPS);
}

static uint64_t lm_norm_blocks(const loss_work *work) {
    return smoothing_blocks(work, SMOOTHING_LM_NORMS);
}

static uint64_t unigram_blocks(const loss_work *work) {
    return smoothing_blocks(work, SMOOTHING_UNIGRAM);
}

static uint64_t am_norm_blocks(const loss_work *work) {
    return smoothing_blocks(work, SMOOTHING_AM_NORMS);
}

static uint64_t unigram_grad_blocks(const loss_work *work) {
    return smoothing_blocks(work, SMOOTHING_UNIGRAM_GRAD);
}

static uint64_t lm_share_blocks(const loss_work *work) {
    return smoothing_blocks(work, SMOOTHING_LM_SHARES);
}

static uint64_t side_blocks(const loss_work *work) {
    return divide_up((uint64_t)work->problem.frames + work->problem.rows, LOSS_WARPS);
}

static uint64_t simple_arc_blocks(const loss_work *work) {
    return tiles(work->problem.frames) * tiles(work->u_count);
}

/* Returned occupancies also cover the rows of lm that no item uses. */
static uint64_t simple_occupancy_blocks(const loss_work *work) {
    return work->directions == 2
               ? divide_up((uint64_t)work->problem.frames * work->problem.rows, LOSS_NODES_PER_BLOCK)
               : 0;
}

static uint64_t total_blocks(const loss_work *work) {
    return work->problem.with_grad ? side_blocks(work) : 0;
}

static uint64_t simple_gradient_blocks(const loss_work *work) {
    const loss_problem *problem = &work->problem;
    return problem->with_grad ? (tiles(problem->frames) + tiles(problem->rows)) * tiles(problem->classes) : 0;
}

const loss_program rnnt_simple_loss_program = {
    .stages = {{loss_one_block, loss_launch_validate, 0.02, LOSS_AT_ONCE},
               {lm_norm_blocks, simple_launch_lm_norms, 0.1, LOSS_AT_ONCE},
               {unigram_blocks, simple_launch_unigram, 0.2, LOSS_AT_ONCE},
               {am_norm_blocks, simple_launch_am_norms, 0.2, LOSS_AT_ONCE},
               {side_blocks, simple_launch_peaks, 0.1, LOSS_AT_ONCE},
               {simple_arc_blocks, simple_launch_arcs, 0.4, LOSS_AT_ONCE},
               {alter_blocks, rnnt_launch_alter_arcs, 0.1, LOSS_AT_ONCE},
               {loss_wavefront_blocks, rnnt_launch_alpha_beta, 0.1, LOSS_IN_WAVEFRONTS},
               {normalize_blocks, rnnt_launch_normalize, 0.02, LOSS_AT_ONCE},
               {simple_occupancy_blocks, simple_launch_occupancies, 0.1, LOSS_AT_ONCE},
               {total_blocks, simple_launch_totals, 0.05, LOSS_AT_ONCE},
               {unigram_grad_blocks, simple_launch_unigram_grad, 0.4, LOSS_AT_ONCE},
               {lm_share_blocks, simple_launch_lm_shares, 0.1, LOSS_AT_ONCE},
               {simple_gradient_blocks, simple_launch_gradients, 0.7, LOSS_AT_ONCE},
               {window_blocks, rnnt_launch_windows, 0.1, LOSS_AT_ONCE},
               {start_blocks, rnnt_launch_starts, 0.02, LOSS_AT_ONCE}}};
