/* Where pruning puts each frame's window of nodes. */
#include "kernels/rnnt/cpu/simple.h"

static uint32_t last_start(const loss_item *item) {
    return loss_last_start(item->lengths, item->problem->prune_width);
}

/* Each window is summed afresh, since a running sum would break ties by its rounding. */
static uint32_t best_start(const simple_work *work, uint32_t frame) {
    const loss_item *item = &work->lattice.item;
    const simple_node *nodes = &work->nodes[simple_node_at(work, frame, 0)];
    uint32_t best = 0;
    double best_score = -(double)INFINITY;
    for (uint32_t start = 0; start <= last_start(item) && loss_goes_on(item); start++) {
        double score = 0;
        for (uint32_t node = start; node < start + item->problem->prune_width; node++)
            score += nodes[node].taken.blank;
        score -= start > 0 ? nodes[start - 1].taken.label : 0;
        if (score > best_score) {
            best = start;
            best_score = score;
        }
    }
    return best;
}

void simple_choose_starts(void *context, loss_part part) {
    const simple_work *work = context;
    const loss_item *item = &work->lattice.item;
    const loss_range frames =
        loss_part_range(part, item->problem->prune_width > 0 ? item->lengths.frames : 0);
    const bool has_choice = last_start(item) > 0 && work->lattice.log_likelihood != LOG_ZERO;
    for (uint32_t frame = frames.first; frame < frames.end && loss_goes_on(item); frame++)
        work->starts[frame] = has_choice ? best_start(work, frame) : 0;
}

/* Adjusts the starts so that a window never moves back, and always overlaps the one before it. */
static void connect_windows(const loss_item *item, uint32_t *starts) {
    const uint32_t frames = item->lengths.frames, reach = item->problem->prune_width - 1;
    starts[frames - 1] = last_start(item);
    for (uint32_t frame = frames - 1; frame-- > 0 && loss_goes_on(item);)
        starts[frame] = LESSER(starts[frame], starts[frame + 1]);
    for (uint32_t frame = frames - 1; frame-- > 0 && loss_goes_on(item);)
        starts[frame] = GREATER(starts[frame] + reach, starts[frame + 1]) - reach;
    for (uint32_t frame = 0; frame < frames && loss_goes_on(item); frame++)
        starts[frame] = (uint32_t)LESSER(starts[frame], (uint64_t)frame * reach);
}

void simple_write_starts(void *context, loss_part part) {
    (void)part;
    const simple_work *work = context;
    const loss_item *item = &work->lattice.item;
    const uint32_t frames = item->lengths.frames;
    if (item->problem->prune_width == 0)
        return;
    if (frames > 0)
        connect_windows(item, work->starts);
    for (uint32_t frame = 0; frame < item->problem->frames && loss_goes_on(item); frame++)
        loss_list_write_index(&item->problem->starts, item->index, frame,
                              frames > 0 ? (int32_t)work->starts[LESSER(frame, frames - 1)] : 0);
}
