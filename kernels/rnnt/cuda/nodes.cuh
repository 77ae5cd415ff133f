// From rows of logits to nodes of the RNN-T lattice, and from a node's sums to its occupancies.
#ifndef KILN_RNNT_CUDA_NODES_CUH
#define KILN_RNNT_CUDA_NODES_CUH

#include "kernels/loss/cuda/place.cuh"
#include "kernels/rnnt/cuda/stages.h"

struct rnnt_row {
    bool exists;  // in the tensor
    bool is_open; // in the item's lattice
    uint32_t frame, row, u;
};

// Thread i has the block's row i.
DEVICE rnnt_row find_row(const loss_work &work, const loss_place &place, loss_lengths lengths) {
    const loss_problem &problem = work.problem;
    if (threadIdx.x >= work.tiling.rows)
        return {};
    const uint64_t index = place.part * work.tiling.rows + threadIdx.x;
    rnnt_row own = {};
    own.frame = static_cast<uint32_t>(index / problem.rows);
    own.u = own.row = static_cast<uint32_t>(index % problem.rows);
    own.exists = own.frame < problem.frames;
    if (own.frame < lengths.frames && problem.starts.present)
        own.u += *row_of(work.starts, place.item, problem.frames, own.frame, 1);
    own.is_open = own.frame < lengths.frames && own.u <= lengths.labels;
    return own;
}

DEVICE loss_row_sum &sum_of_row(const loss_work &work, uint32_t item, const rnnt_row &own) {
    return row_of(work.row_sums, item, work.problem.frames, own.frame, work.problem.rows)[own.row];
}

// A diagonal is stored in a row, so that a step's accesses coalesce. Diagonals d and d + frames share a row,
// since they cover different values of u.
DEVICE uint32_t row_of_diagonal(uint32_t diagonal, uint32_t frames) {
    return diagonal % frames;
}

DEVICE double log_total_near(const loss_work &work, uint32_t item, uint32_t step) {
    return *row_of(work.log_totals, item, work.log_total_count, step / LOSS_NORMALIZE_STEPS, 1);
}

DEVICE loss_pair &arcs_of(const loss_work &work, uint32_t item, loss_lengths lengths, uint32_t frame,
                          uint32_t u) {
    return frame_of(work, work.arcs, item, row_of_diagonal(frame + u, lengths.frames))[u];
}

// The occupancies of a node's two arcs.
DEVICE loss_pair occupancies_of(const loss_work &work, uint32_t item, loss_lengths lengths, uint32_t frame,
                                uint32_t u, loss_pair arcs) {
    const uint32_t row = row_of_diagonal(frame + u, lengths.frames),
                   next = row + 1 < lengths.frames ? row + 1 : 0;
    const double *after = frame_of(work, work.sums[LOSS_BACKWARD], item, next) + u;
    const double after_blank = frame + 1 < lengths.frames ? after[0] : u == lengths.labels ? 0.0 : LOG_ZERO;
    const double after_label = u < lengths.labels ? after[1] : LOG_ZERO;
    const double before = frame_of(work, work.sums[LOSS_FORWARD], item, row)[u];
    const double log_total = log_total_near(work, item, frame + u);
    const loss_pair occupancies = {occupancy(before + (arcs.blank + after_blank) - log_total),
                                   occupancy(before + (arcs.label + after_label) - log_total)};
    // The total exceeds 1 only where the sums are so large that their rounding shows.
    return occupancies.blank + occupancies.label > 1.001
               ? loss_pair{occupancies.blank, 1.0 - occupancies.blank}
               : occupancies;
}

#endif
