/* An item's RNN-T lattice. It is stored by diagonals, t + u, whose nodes do not depend on each other. */
#ifndef KILN_RNNT_CPU_LATTICE_H
#define KILN_RNNT_CPU_LATTICE_H

#include "kernels/common/arena.h"
#include "kernels/loss/cpu/item.h"

/* A diagonal is padded with at least one masked cell, up to a multiple of LOSS_U_GROUP. */
typedef struct rnnt_diagonal {
    int64_t origin; /* the cell that u = 0 would have */
    uint32_t first, u_count;
    double share; /* turns its arcs' weights into occupancies */
} rnnt_diagonal;

/* What a recursion holds between two diagonals, by u. The two recursions may run on different cores. */
typedef struct rnnt_forward {
    _Alignas(ARENA_ALIGNMENT) rnnt_arcs entering;
    rnnt_arcs leaving;
    double *spare;
} rnnt_forward;

typedef struct rnnt_backward {
    _Alignas(ARENA_ALIGNMENT) double *later;
    double *spare;
} rnnt_backward;

typedef struct rnnt_lattice {
    loss_item item;
    bool connected;      /* the frames' windows leave a way through; if not, nothing below is set */
    loss_range *windows; /* [frame]: the nodes that a whole path can pass */
    rnnt_diagonal *diagonals;
    rnnt_arcs arcs; /* [cell]: log-probabilities, and weights once alpha and beta have met */
    double *kept;   /* [cell]: alpha or beta, whichever came first */
    double log_likelihood;
    rnnt_forward forward;
    rnnt_backward backward;
} rnnt_lattice;

/* A value for each of a node's two arcs. */
typedef struct rnnt_pair {
    double blank, label;
} rnnt_pair;

rnnt_lattice rnnt_lattice_lay_out(arena *memory, const loss_problem *problem);

/* These are stages, for work whose first member is a lattice. The arcs are set between the first two. */
void rnnt_shape_lattice(void *work, loss_part part);
void rnnt_alpha_beta_to_middle(void *work, loss_part part);
void rnnt_alpha_beta_from_middle(void *work, loss_part part);
void rnnt_report(void *work, loss_part part);

/* The nodes of a frame that have logits. */
static inline loss_range rnnt_given_nodes(const loss_item *item, uint32_t frame) {
    uint32_t first = item->starts ? item->starts[frame] : 0;
    return (loss_range){first, LESSER(first + item->problem->rows, item->lengths.labels + 1)};
}

/* The last node of a frame has no label, and reads the blank in its place. */
static inline uint32_t rnnt_label_at(const loss_item *item, uint32_t node) {
    return node < item->lengths.labels ? item->labels[node] : item->problem->blank;
}

static inline void rnnt_set_arcs(const rnnt_lattice *lattice, uint32_t frame, uint32_t node, rnnt_pair arcs) {
    int64_t cell = lattice->diagonals[frame + node].origin + node;
    lattice->arcs.blanks[cell] = arcs.blank;
    lattice->arcs.labels[cell] = node < lattice->item.lengths.labels ? arcs.label : LOG_ZERO;
}

/* The item's log-likelihood must not be LOG_ZERO. */
static inline rnnt_pair rnnt_occupancy(const rnnt_lattice *lattice, uint32_t frame, uint32_t node) {
    const rnnt_diagonal *diagonal = &lattice->diagonals[frame + node];
    return (rnnt_pair){lattice->arcs.blanks[diagonal->origin + node] * diagonal->share,
                       lattice->arcs.labels[diagonal->origin + node] * diagonal->share};
}

#endif
