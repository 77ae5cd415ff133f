/* Where a lattice's nodes lie. A pruned one takes room and time only for its windows. */
#include "kernels/rnnt/cpu/lattice.h"

static rnnt_arcs lay_out_arcs(arena *memory, size_t count) {
    rnnt_arcs arcs;
    arcs.blanks = ARENA_TAKE(memory, double, count);
    arcs.labels = ARENA_TAKE(memory, double, count);
    return arcs;
}

rnnt_lattice rnnt_lattice_lay_out(arena *memory, const loss_problem *problem) {
    size_t frames = problem->frames, width = LESSER(problem->rows, problem->max_labels + 1);
    size_t labels = LESSER(problem->max_labels, frames * (width - 1)); /* no path spells more */
    size_t cells = frames * width + (frames + labels) * LOSS_U_GROUP + 1;
    size_t held = labels + LOSS_U_GROUP + 2;
    rnnt_lattice lattice = {0};
    lattice.windows = ARENA_TAKE(memory, loss_range, frames);
    lattice.diagonals = ARENA_TAKE(memory, rnnt_diagonal, frames + labels);
    lattice.arcs = lay_out_arcs(memory, cells);
    lattice.kept = ARENA_TAKE(memory, double, loss_wants_occupancies(problem) ? cells : 0);
    lattice.forward.entering = lay_out_arcs(memory, held);
    lattice.forward.leaving = lay_out_arcs(memory, held);
    lattice.forward.spare = ARENA_TAKE(memory, double, held);
    lattice.backward.later = ARENA_TAKE(memory, double, held);
    lattice.backward.spare = ARENA_TAKE(memory, double, held);
    return lattice;
}

/* Narrows the windows to the nodes on complete paths. Since u never falls, neither edge of a window does. */
static bool find_windows(rnnt_lattice *lattice) {
    const loss_item *item = &lattice->item;
    const uint32_t frames = item->lengths.frames, nodes = item->lengths.labels + 1;
    loss_range *windows = lattice->windows;
    for (uint32_t frame = 0, first = 0; frame < frames && loss_goes_on(item); frame++)
        windows[frame].first = first = GREATER(first, rnnt_given_nodes(item, frame).first);
    for (uint32_t frame = frames, end = nodes; frame-- > 0 && loss_goes_on(item);) {
        windows[frame].end = end = LESSER(end, rnnt_given_nodes(item, frame).end);
        if (end <= (frame + 1 < frames ? windows[frame + 1].first : nodes - 1))
            return false;
    }
    return loss_goes_on(item) && frames > 0 && windows[0].first == 0 && windows[frames - 1].first < nodes;
}

static void place_diagonals(rnnt_lattice *lattice) {
    const loss_item *item = &lattice->item;
    const loss_range *windows = lattice->windows;
    const uint32_t frames = item->lengths.frames;
    int64_t cell = 0;
    uint32_t earliest = 0, latest = 0; /* of the frames that a diagonal crosses */
    for (uint32_t index = 0; index < frames + item->lengths.labels && loss_goes_on(item); index++) {
        earliest += earliest + windows[earliest].end <= index;
        latest += latest + 1 < frames && latest + 1 + windows[latest + 1].first <= index;
        uint32_t first = index - latest, nodes = latest - earliest + 1;
        uint32_t u_count = (uint32_t)loss_whole_groups(nodes + 1);
        lattice->diagonals[index] = (rnnt_diagonal){cell - first, first, u_count, 0};
        cell += u_count;
        loss_mask(lattice->arcs.blanks + cell - LOSS_U_GROUP, LOSS_U_GROUP);
        loss_mask(lattice->arcs.labels + cell - LOSS_U_GROUP, LOSS_U_GROUP);
    }
    if (loss_wants_occupancies(item->problem))
        lattice->kept[cell] = LOG_ZERO;
}

void rnnt_shape_lattice(void *work, loss_part part) {
    (void)part;
    rnnt_lattice *lattice = work;
    lattice->connected = find_windows(lattice);
    if (lattice->connected)
        place_diagonals(lattice);
}
