/* The two passes over a transducer's stored logits, which RNN-T and TDT share. */
#ifndef KILN_RNNT_CPU_LOSS_H
#define KILN_RNNT_CPU_LOSS_H

#include "kernels/loss/cpu/softmax.h"
#include "kernels/rnnt/cpu/lattice.h"

typedef struct rnnt_work {
    rnnt_lattice lattice;
    size_t width;     /* the most nodes that a frame has logits for */
    loss_norm *norms; /* [frame, row] */
} rnnt_work;

rnnt_work rnnt_work_lay_out(arena *memory, const loss_problem *problem);

static inline loss_block rnnt_block_of(const loss_item *item, const loss_values *values, uint32_t frame,
                                       loss_range nodes) {
    uint32_t start = rnnt_given_nodes(item, frame).first;
    return loss_some_rows(loss_rows_of(item, values, frame), nodes.first - start, nodes.end - start);
}

static inline loss_norm *rnnt_norms_of(const rnnt_work *work, uint32_t frame, uint32_t node) {
    return work->norms + frame * work->width + (node - rnnt_given_nodes(&work->lattice.item, frame).first);
}

static inline loss_pair rnnt_read_arcs(const loss_item *item, const loss_block *logits, uint32_t row,
                                       uint32_t node, loss_norm norm) {
    return (loss_pair){loss_log_probability(loss_read(logits, row, item->problem->blank), norm),
                       loss_log_probability(loss_read(logits, row, rnnt_label_at(item, node)), norm)};
}

/* These are stages, for work whose first member is an rnnt_work. */
void rnnt_gather_arcs(void *context, loss_part part);
void rnnt_write_gradient(void *context, loss_part part);

#endif
