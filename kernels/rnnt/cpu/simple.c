/* The stages of the simple loss. */
#include "kernels/rnnt/cpu/simple.h"

#include "kernels/loss/cpu/method.h"

static void *lay_out(arena *memory, const loss_problem *problem) {
    size_t width = problem->max_labels + 1, nodes = width * problem->frames;
    simple_work work = {.lattice = rnnt_lattice_lay_out(memory, problem)};
    work.am.norms = ARENA_TAKE(memory, loss_norm, problem->frames);
    work.lm.norms = ARENA_TAKE(memory, loss_norm, width);
    work.nodes = ARENA_TAKE(memory, simple_node, nodes);
    work.products = ARENA_TAKE(memory, double, nodes);
    work.weights = ARENA_TAKE(memory, double, nodes);
    work.starts = ARENA_TAKE(memory, uint32_t, problem->frames);
    return loss_place(memory, &work, sizeof work);
}

static void begin(void *context, loss_part part) {
    simple_work *work = context;
    const loss_item *item = &work->lattice.item;
    work->am.values = loss_some_rows(loss_frames_of(item, &item->problem->logits), 0, item->lengths.frames);
    work->lm.values = loss_some_rows(loss_rows_of(item, &item->problem->lm, 0), 0, item->lengths.labels + 1);
    work->am.node_stride = work->lm.values.rows;
    work->lm.node_stride = 1;
    work->has_direct_nodes = false;
    rnnt_shape_lattice(&work->lattice, part);
}

static void find_side_shifts(loss_item *item, const simple_side *side, loss_part part) {
    const loss_range rows = loss_part_range(part, side->values.rows);
    const uint32_t at_once = loss_block_rows(item->problem);
    for (uint32_t first = rows.first; first < rows.end && loss_goes_on(item); first += at_once) {
        loss_block block = loss_some_rows(side->values, first, LESSER(first + at_once, rows.end));
        loss_find_norms(item, &block, &side->norms[first]);
    }
}

static void find_shifts(void *context, loss_part part) {
    simple_work *work = context;
    find_side_shifts(&work->lattice.item, &work->am, part);
    find_side_shifts(&work->lattice.item, &work->lm, part);
}

static void weigh_nodes(void *context, loss_part part) {
    const simple_work *work = context;
    const loss_item *item = &work->lattice.item;
    const loss_range frames = loss_part_range(part, item->lengths.frames);
    if (!loss_wants_occupancies(item->problem) || work->lattice.log_likelihood == LOG_ZERO)
        return;
    for (uint32_t frame = frames.first; frame < frames.end && loss_goes_on(item); frame++) {
        for (uint32_t node = 0; node <= item->lengths.labels; node++) {
            size_t at = simple_node_at(work, frame, node);
            rnnt_pair taken = work->nodes[at].taken = rnnt_occupancy(&work->lattice, frame, node);
            work->weights[at] = work->products[at] > 0 ? (taken.blank + taken.label) / work->products[at] : 0;
        }
    }
}

const loss_method rnnt_simple_loss_method = {.lay_out = lay_out,
                                             .stages = {{begin, LOSS_WHOLE},
                                                        {find_shifts, LOSS_BY_ROWS},
                                                        {simple_gather_arcs, LOSS_BY_ROWS},
                                                        {rnnt_alpha_beta_to_middle, LOSS_BY_DIRECTION},
                                                        {rnnt_alpha_beta_from_middle, LOSS_BY_DIRECTION},
                                                        {rnnt_report, LOSS_WHOLE},
                                                        {weigh_nodes, LOSS_BY_ROWS},
                                                        {simple_write_gradients, LOSS_BY_ROWS},
                                                        {simple_choose_starts, LOSS_BY_ROWS},
                                                        {simple_write_starts, LOSS_WHOLE}}};
