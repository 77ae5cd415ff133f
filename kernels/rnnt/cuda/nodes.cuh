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

// `index` counts an item's rows through all its frames.
DEVICE rnnt_row row_at(const loss_work &work, uint32_t item, loss_lengths lengths, uint64_t index) {
    const loss_problem &problem = work.problem;
    rnnt_row own = {};
    own.frame = static_cast<uint32_t>(index / problem.rows);
    own.u = own.row = static_cast<uint32_t>(index % problem.rows);
    own.exists = own.frame < problem.frames;
    if (own.frame < lengths.frames && problem.starts.present)
        own.u += *row_of(work.starts, item, problem.frames, own.frame, 1);
    own.is_open = own.frame < lengths.frames && own.u <= lengths.labels;
    return own;
}

// Thread i has the block's row i.
DEVICE rnnt_row find_row(const loss_work &work, const loss_place &place, loss_lengths lengths) {
    return threadIdx.x < work.tiling.rows
               ? row_at(work, place.item, lengths, place.part * work.tiling.rows + threadIdx.x)
               : rnnt_row{};
}

// The last node of a frame has no label.
DEVICE uint32_t label_of(const loss_work &work, uint32_t item, loss_lengths lengths, uint32_t u) {
    return u < lengths.labels ? u_array_of(work, work.labels, item)[u] : LOSS_NONE;
}

DEVICE loss_row_sum &sum_of_row(const loss_work &work, uint32_t item, const rnnt_row &own) {
    return row_of(work.row_sums, item, work.problem.frames, own.frame, work.problem.rows)[own.row];
}

// Calls `visit(frame, u)` for this thread's share of the nodes, of which a frame has `width`. The last
// block's frames may pass the end.
template <typename Visit> DEVICE void for_each_node(const loss_place &place, uint32_t width, Visit visit) {
    for (uint32_t index = threadIdx.x; index < LOSS_NODES_PER_BLOCK; index += LOSS_THREADS) {
        const uint64_t node = place.part * LOSS_NODES_PER_BLOCK + index;
        visit(static_cast<uint32_t>(node / width), static_cast<uint32_t>(node % width));
    }
}

// Where a label uses up its frame, the lattice is a regular one whose frames count only the blanks, t - u.
// Its last node is then (T, U), with a blank of probability 1. Without labels the topologies are all the
// same.
DEVICE bool is_sheared(const loss_work &work, loss_lengths lengths) {
    return work.problem.topology != LOSS_REGULAR && lengths.labels > 0;
}

// The item must not be infeasible.
DEVICE loss_lengths lattice_lengths(const loss_work &work, loss_lengths lengths) {
    return {is_sheared(work, lengths) ? lengths.frames - lengths.labels + 1 : lengths.frames, lengths.labels};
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

DEVICE loss_pair &lattice_arcs_of(const loss_work &work, uint32_t item, loss_lengths lattice, uint32_t frame,
                                  uint32_t u) {
    return frame_of(work, work.lattice_arcs, item, row_of_diagonal(frame + u, lattice.frames))[u];
}

// The occupancies of a node's two arcs, in the lattice's own frames and lengths.
DEVICE loss_pair occupancies_of(const loss_work &work, uint32_t item, loss_lengths lengths, uint32_t frame,
                                uint32_t u, loss_pair arcs) {
    const uint32_t row = row_of_diagonal(frame + u, lengths.frames),
                   next = row + 1 < lengths.frames ? row + 1 : 0;
    const double *after = frame_of(work, work.sums[LOSS_BACKWARD], item, next) + u;
    const double after_blank = frame + 1 < lengths.frames ? after[0] : u == lengths.labels ? 0.0 : LOG_ZERO;
    const double after_label = u < lengths.labels ? after[1] : LOG_ZERO;
    const double before = frame_of(work, work.sums[LOSS_FORWARD], item, row)[u];
    const double log_total = log_total_near(work, item, frame + u);
    const loss_pair occupancies = {loss_occupancy(before + (arcs.blank + after_blank) - log_total),
                                   loss_occupancy(before + (arcs.label + after_label) - log_total)};
    // The total exceeds 1 only where the sums are so large that their rounding shows.
    return occupancies.blank + occupancies.label > 1.001
               ? loss_pair{occupancies.blank, 1.0 - occupancies.blank}
               : occupancies;
}

// The same in the item's frames, for any topology.
DEVICE loss_pair node_occupancies(const loss_work &work, uint32_t index, const loss_item &item,
                                  uint32_t frame, uint32_t u) {
    const loss_lengths lattice = lattice_lengths(work, item.lengths);
    const uint32_t own = is_sheared(work, item.lengths) ? frame - u : frame; // wraps around where u > frame
    if (!has_alignment(item) || own >= lattice.frames)
        return {0.0, 0.0};
    return occupancies_of(work, index, lattice, own, u, lattice_arcs_of(work, index, lattice, own, u));
}

// A node's emissions, from the stored occupancies of its frame.
DEVICE loss_pair emissions_at(const loss_problem &problem, const loss_pair *occupancies, uint32_t u) {
    const bool follows = problem.topology == LOSS_CONSTRAINED && u > 0;
    return loss_emissions(&problem, occupancies[u], follows ? occupancies[u - 1].label : 0.0);
}

#endif
