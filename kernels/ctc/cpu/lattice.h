/* An item's CTC lattice, which the loss sums over and the alignment searches.
 *
 * Labels count from 1, and blank u lies between labels u and u + 1. Label 0 and those past the last are
 * masked. Blank u is paired with the label that a recursion comes to next: u + 1 forward, and u backward. */
#ifndef KILN_CTC_CPU_LATTICE_H
#define KILN_CTC_CPU_LATTICE_H

#include "kernels/common/arena.h"
#include "kernels/loss/cpu/softmax.h"

/* Each class that the item uses has a slot, however often it occurs. */
enum { CTC_MASKED_SLOT, CTC_BLANK_SLOT, CTC_FIRST_LABEL_SLOT };

typedef struct ctc_lattice {
    loss_item item;
    bool fits;        /* there are no more labels than frames; if not, only the norms are found */
    uint32_t u_count; /* in whole groups */
    uint32_t slots;
    uint32_t *class_of; /* [slot] */
    uint32_t *slot_of;  /* [label] */
    int64_t *may_skip;  /* [blank] */
    uint64_t *keys, *spare_keys;
    loss_norm *norms;  /* [frame] */
    double *emissions; /* [frame, slot] */
} ctc_lattice;

/* A recursion's scores after the last frame that it took, by blank and by label. */
typedef struct ctc_recursion {
    bool forward;
    ctc_states now, next;
    double *label_emissions;
} ctc_recursion;

size_t ctc_max_u_count(const loss_problem *problem);
ctc_lattice ctc_lattice_lay_out(arena *memory, const loss_problem *problem);
ctc_recursion ctc_recursion_lay_out(arena *memory, const loss_problem *problem, bool forward);

/* These are stages, for work that starts with a lattice. An alignment's emissions omit the log_sum. */
void ctc_assign_slots(void *work, loss_part part);
void ctc_gather_emissions(void *work, loss_part part);

static inline double *ctc_emissions_at(const ctc_lattice *lattice, uint32_t frame) {
    return lattice->emissions + (size_t)frame * lattice->slots;
}

/* Returns the values of u that a complete path can pass in a frame. Other scores affect no such path. */
loss_range ctc_band(const ctc_lattice *lattice, uint32_t frame);

void ctc_recursion_begin(ctc_recursion *recursion, const ctc_lattice *lattice);

/* Prepares the step that covers a frame's band. The recursion's scores are valid once that has been taken. */
ctc_step ctc_recursion_advance(ctc_recursion *recursion, const ctc_lattice *lattice, uint32_t frame);

#endif
