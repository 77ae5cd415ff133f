#include "kernels/ctc/cpu/lattice.h"

#include "kernels/common/sort.h"

static uint32_t max_labels(const loss_problem *problem) {
    return LESSER(problem->max_labels, problem->frames);
}

size_t ctc_max_lanes(const loss_problem *problem) {
    return loss_whole_groups(max_labels(problem) + 1);
}

ctc_lattice ctc_lattice_lay_out(arena *memory, const loss_problem *problem) {
    size_t lanes = ctc_max_lanes(problem);
    size_t slots = CTC_FIRST_LABEL_SLOT + LESSER(max_labels(problem), problem->classes);
    ctc_lattice lattice = {0};
    lattice.class_of = ARENA_TAKE(memory, uint32_t, slots);
    lattice.slot_of = ARENA_TAKE(memory, uint32_t, lanes + 1);
    lattice.may_skip = ARENA_TAKE(memory, int64_t, lanes);
    lattice.keys = ARENA_TAKE(memory, uint64_t, lanes);
    lattice.spare_keys = ARENA_TAKE(memory, uint64_t, lanes);
    lattice.norms = ARENA_TAKE(memory, loss_norm, problem->frames);
    lattice.emissions = ARENA_TAKE(memory, double, slots * problem->frames);
    return lattice;
}

static ctc_lanes lay_out_scores(arena *memory, size_t lanes) {
    ctc_lanes scores;
    scores.blanks = ARENA_TAKE(memory, double, lanes);
    scores.labels = ARENA_TAKE(memory, double, lanes + 1);
    return scores;
}

ctc_sweep ctc_sweep_lay_out(arena *memory, const loss_problem *problem, bool forward) {
    size_t lanes = ctc_max_lanes(problem);
    ctc_sweep sweep = {.forward = forward};
    sweep.now = lay_out_scores(memory, lanes);
    sweep.next = lay_out_scores(memory, lanes);
    sweep.label_emissions = ARENA_TAKE(memory, double, lanes);
    return sweep;
}

void ctc_assign_slots(void *work, loss_part part) {
    (void)part;
    ctc_lattice *lattice = work;
    const uint32_t *labels = lattice->item.labels, count = lattice->item.lengths.labels;
    lattice->fits = count <= lattice->item.lengths.frames;
    if (!lattice->fits)
        return;
    lattice->lanes = (uint32_t)loss_whole_groups(count + 1);
    for (uint32_t lane = 0; lane < lattice->lanes; lane++)
        lattice->may_skip[lane] = lane > 0 && lane < count && labels[lane - 1] != labels[lane] ? -1 : 0;
    for (uint32_t label = 0; label <= lattice->lanes; label++)
        lattice->slot_of[label] = CTC_CLOSED_SLOT;

    for (uint32_t i = 0; i < count; i++)
        lattice->keys[i] = (uint64_t)labels[i] << 32 | (i + 1);
    sort_by_high_half(lattice->keys, lattice->spare_keys, count);
    uint32_t slot = CTC_BLANK_SLOT;
    lattice->class_of[slot] = lattice->item.problem->blank;
    for (uint32_t i = 0; i < count; i++) {
        uint32_t column = (uint32_t)(lattice->keys[i] >> 32);
        if (column != lattice->class_of[slot])
            lattice->class_of[++slot] = column;
        lattice->slot_of[(uint32_t)lattice->keys[i]] = slot;
    }
    lattice->slots = slot + 1;
}

static void gather_frame(const ctc_lattice *lattice, loss_block logits, uint32_t frame) {
    double *emissions = ctc_emissions_at(lattice, frame);
    loss_norm norm = lattice->norms[frame];
    if (lattice->item.problem->kind == LOSS_ALIGN)
        norm.log_sum = 0;
    emissions[CTC_CLOSED_SLOT] = LOG_ZERO;
    for (uint32_t slot = CTC_BLANK_SLOT; slot < lattice->slots; slot++)
        emissions[slot] = loss_log_probability(loss_read(&logits, frame, lattice->class_of[slot]), norm);
}

void ctc_gather_emissions(void *work, loss_part part) {
    ctc_lattice *lattice = work;
    loss_item *item = &lattice->item;
    const loss_block logits = loss_frames_of(item, &item->problem->logits);
    const loss_range frames = loss_share(part, item->lengths.frames);
    const uint32_t at_once = loss_block_rows(item->problem);
    for (uint32_t first = frames.first; first < frames.end && loss_goes_on(item); first += at_once) {
        loss_block block = loss_some_rows(logits, first, LESSER(first + at_once, frames.end));
        loss_find_norms(item, &block, &lattice->norms[first]);
        for (uint32_t row = 0; lattice->fits && row < block.rows; row++)
            gather_frame(lattice, logits, first + row);
    }
}

loss_range ctc_band(const ctc_lattice *lattice, uint32_t frame) {
    uint32_t labels = lattice->item.lengths.labels, frames_left = lattice->item.lengths.frames - frame;
    uint32_t first = labels > frames_left ? labels - frames_left : 0;
    return (loss_range){first - first % LOSS_LANE_GROUP,
                        (uint32_t)loss_whole_groups(LESSER(labels, frame + 1) + 1)};
}

void ctc_sweep_begin(ctc_sweep *sweep, const ctc_lattice *lattice) {
    loss_close(sweep->now.blanks, lattice->lanes);
    loss_close(sweep->now.labels, lattice->lanes + 1);
    loss_close(sweep->next.blanks, lattice->lanes);
    loss_close(sweep->next.labels, lattice->lanes + 1);
    sweep->now.blanks[sweep->forward ? 0 : lattice->item.lengths.labels] = 0;
}

ctc_step ctc_sweep_advance(ctc_sweep *sweep, const ctc_lattice *lattice, uint32_t frame) {
    const loss_range band = ctc_band(lattice, frame);
    const size_t label = band.first + sweep->forward, behind = band.first + !sweep->forward;
    const double *emissions = ctc_emissions_at(lattice, frame);
    for (size_t i = 0; i < band.end - band.first; i++)
        sweep->label_emissions[i] = emissions[lattice->slot_of[label + i]];

    const ctc_lanes before = sweep->now, after = sweep->next;
    sweep->now = after;
    sweep->next = before;
    return (ctc_step){.before = {before.blanks + band.first, before.labels + label},
                      .labels_behind = before.labels + behind,
                      .may_skip = lattice->may_skip + band.first,
                      .blank_emission = emissions[CTC_BLANK_SLOT],
                      .label_emissions = sweep->label_emissions,
                      .after = {after.blanks + band.first, after.labels + label}};
}
