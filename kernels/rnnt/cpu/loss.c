/* The RNN-T loss of stored logits, whole or pruned. */
#include "kernels/rnnt/cpu/loss.h"

#include "kernels/loss/cpu/method.h"

rnnt_work rnnt_work_lay_out(arena *memory, const loss_problem *problem) {
    rnnt_work work = {.lattice = rnnt_lattice_lay_out(memory, problem),
                      .width = LESSER(problem->rows, problem->max_labels + 1)};
    work.norms = ARENA_TAKE(memory, loss_norm, work.width * problem->frames);
    return work;
}

static void *lay_out(arena *memory, const loss_problem *problem) {
    const rnnt_work work = rnnt_work_lay_out(memory, problem);
    return loss_place(memory, &work, sizeof work);
}

/* A row outside the window is read too, since a NaN there makes the item's loss NaN. */
static void gather_block(rnnt_work *work, uint32_t frame, loss_range nodes) {
    loss_item *item = &work->lattice.item;
    const loss_block logits = rnnt_block_of(item, &item->problem->logits, frame, nodes);
    const loss_range window = rnnt_open_nodes(&work->lattice, frame);
    loss_norm *norms = rnnt_norms_of(work, frame, nodes.first);
    loss_find_norms(item, &logits, norms);
    for (uint32_t node = GREATER(nodes.first, window.first); node < LESSER(nodes.end, window.end); node++) {
        uint32_t row = node - nodes.first;
        rnnt_set_arcs(&work->lattice, frame, node, rnnt_read_arcs(item, &logits, row, node, norms[row]));
    }
}

void rnnt_gather_arcs(void *context, loss_part part) {
    rnnt_work *work = context;
    const loss_item *item = &work->lattice.item;
    const loss_range frames = loss_part_range(part, item->lengths.frames);
    const uint32_t at_once = loss_block_rows(item->problem);
    for (uint32_t frame = frames.first; frame < frames.end && loss_goes_on(item); frame++) {
        loss_range given = rnnt_given_nodes(item, frame);
        for (uint32_t first = given.first; first < given.end && loss_goes_on(item); first += at_once)
            gather_block(work, frame, (loss_range){first, LESSER(first + at_once, given.end)});
    }
}

const loss_method rnnt_loss_method = {.lay_out = lay_out,
                                      .stages = {{rnnt_shape_lattice, LOSS_WHOLE},
                                                 {rnnt_gather_arcs, LOSS_BY_ROWS},
                                                 {rnnt_alter_arcs, LOSS_BY_ROWS},
                                                 {rnnt_alpha_beta_to_middle, LOSS_BY_DIRECTION},
                                                 {rnnt_alpha_beta_from_middle, LOSS_BY_DIRECTION},
                                                 {rnnt_report, LOSS_WHOLE},
                                                 {rnnt_write_gradient, LOSS_BY_ROWS}}};
