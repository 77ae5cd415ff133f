/* An item's CTC lattice, which the loss sums over and the alignment searches.
 *
 * Labels count from 1, and blank j lies between labels j and j + 1. Label 0 and those past the last are
 * closed. Lane j is blank j and the label that a sweep comes to next: j + 1 forward, and j backward. */
#ifndef KILN_CTC_CPU_LATTICE_H
#define KILN_CTC_CPU_LATTICE_H

#include "kernels/common/arena.h"
#include "kernels/loss/cpu/softmax.h"

/* Each class that the item uses has a slot, however often it occurs. */
enum { CTC_CLOSED_SLOT, CTC_BLANK_SLOT, CTC_FIRST_LABEL_SLOT };

typedef struct ctc_lattice {
    loss_item item;
    bool fits;      /* there are no more labels than frames; if not, only the norms are found */
    uint32_t lanes; /* in whole groups */
    uint32_t slots;
    uint32_t *class_of; /* [slot] */
    uint32_t *slot_of;  /* [label] */
    int64_t *may_skip;  /* [blank] */
    uint64_t *keys, *spare_keys;
    loss_norm *norms;  /* [frame] */
    double *emissions; /* [frame, slot] */
} ctc_lattice;

/* The scores after the frame that a sweep took last, by blank and by label. */
typedef struct ctc_sweep {
    bool forward;
    ctc_lanes now, next;
    double *label_emissions;
} ctc_sweep;

size_t ctc_max_lanes(const loss_problem *problem);
ctc_lattice ctc_lattice_lay_out(arena *memory, const loss_problem *problem);
ctc_sweep ctc_sweep_lay_out(arena *memory, const loss_problem *problem, bool forward);

/* Two stages, for work that begins with a lattice. An alignment's emissions leave out the log_sum. */
void ctc_assign_slots(void *work, loss_part part);
void ctc_gather_emissions(void *work, loss_part part);

static inline double *ctc_emissions_at(const ctc_lattice *lattice, uint32_t frame) {
    return lattice->emissions + (size_t)frame * lattice->slots;
}

/* The lanes that a whole path can pass in a frame. What a sweep holds outside them reaches no such path. */
loss_range ctc_band(const ctc_lattice *lattice, uint32_t frame);

void ctc_sweep_begin(ctc_sweep *sweep, const ctc_lattice *lattice);

/* Moves on to a frame. The step covers its band, and the sweep's scores hold once it has been taken. */
ctc_step ctc_sweep_advance(ctc_sweep *sweep, const ctc_lattice *lattice, uint32_t frame);

#endif
