/* Builds an item's CTC lattice, and prepares each step of a recursion over it. */
#include "kernels/ctc/cpu/lattice.h"

#include "kernels/common/sort.h"

size_t ctc_max_u_count(const loss_problem *problem) {
    return loss_whole_groups(loss_u_count(problem));
}

ctc_lattice ctc_lattice_lay_out(arena *memory, const loss_problem *problem) {
    size_t u_count = ctc_max_u_count(problem);
    size_t slots = CTC_FIRST_LABEL_SLOT + LESSER(loss_u_count(problem) - 1, problem->classes);
    ctc_lattice lattice = {0};
    lattice.class_of = ARENA_TAKE(memory, uint32_t, slots);
    lattice.slot_of = ARENA_TAKE(memory, uint32_t, u_count + 1);
    lattice.may_skip = ARENA_TAKE(memory, int64_t, u_count);
    lattice.keys = ARENA_TAKE(memory, uint64_t, u_count);
    lattice.spare_keys = ARENA_TAKE(memory, uint64_t, u_count);
    lattice.norms = ARENA_TAKE(memory, loss_norm, problem->frames);
    lattice.emissions = ARENA_TAKE(memory, double, slots * problem->frames);
    return lattice;
}

static ctc_states lay_out_scores(arena *memory, size_t u_count) {
    ctc_states scores;
    scores.blanks = ARENA_TAKE(memory, double, u_count);
    scores.labels = ARENA_TAKE(memory, double, u_count + 1);
    return scores;
}

ctc_recursion ctc_recursion_lay_out(arena *memory, const loss_problem *problem, bool forward) {
    size_t u_count = ctc_max_u_count(problem);
    ctc_recursion recursion = {.forward = forward};
    recursion.now = lay_out_scores(memory, u_count);
    recursion.next = lay_out_scores(memory, u_count);
    recursion.label_emissions = ARENA_TAKE(memory, double, u_count);
    return recursion;
}

void ctc_assign_slots(void *work, loss_part part) {
    (void)part;
    ctc_lattice *lattice = work;
    const uint32_t *labels = lattice->item.labels, count = lattice->item.lengths.labels;
    lattice->fits = count <= lattice->item.lengths.frames;
    if (!lattice->fits)
        return;
    lattice->u_count = (uint32_t)loss_whole_groups(count + 1);
    for (uint32_t u = 0; u < lattice->u_count; u++)
        lattice->may_skip[u] = u > 0 && u < count && labels[u - 1] != labels[u] ? -1 : 0;
    for (uint32_t label = 0; label <= lattice->u_count; label++)
        lattice->slot_of[label] = CTC_MASKED_SLOT;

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
    emissions[CTC_MASKED_SLOT] = LOG_ZERO;
    for (uint32_t slot = CTC_BLANK_SLOT; slot < lattice->slots; slot++)
        emissions[slot] = loss_log_probability(loss_read(&logits, frame, lattice->class_of[slot]), norm);
}

void ctc_gather_emissions(void *work, loss_part part) {
    ctc_lattice *lattice = work;
    loss_item *item = &lattice->item;
    const loss_block logits = loss_frames_of(item, &item->problem->logits);
    const loss_range frames = loss_part_range(part, item->lengths.frames);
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
    return (loss_range){first - first % LOSS_U_GROUP,
                        (uint32_t)loss_whole_groups(LESSER(labels, frame + 1) + 1)};
}

void ctc_recursion_begin(ctc_recursion *recursion, const ctc_lattice *lattice) {
    loss_mask(recursion->now.blanks, lattice->u_count);
    loss_mask(recursion->now.labels, lattice->u_count + 1);
    loss_mask(recursion->next.blanks, lattice->u_count);
    loss_mask(recursion->next.labels, lattice->u_count + 1);
    recursion->now.blanks[recursion->forward ? 0 : lattice->item.lengths.labels] = 0;
}

ctc_step ctc_recursion_advance(ctc_recursion *recursion, const ctc_lattice *lattice, uint32_t frame) {
    const loss_range band = ctc_band(lattice, frame);
    const size_t label = band.first + recursion->forward, behind = band.first + !recursion->forward;
    const double *emissions = ctc_emissions_at(lattice, frame);
    for (size_t i = 0; i < band.end - band.first; i++)
        recursion->label_emissions[i] = emissions[lattice->slot_of[label + i]];

    const ctc_states before = recursion->now, after = recursion->next;
    recursion->now = after;
    recursion->next = before;
    return (ctc_step){.before = {before.blanks + band.first, before.labels + label},
                      .labels_behind = before.labels + behind,
                      .may_skip = lattice->may_skip + band.first,
                      .blank_emission = emissions[CTC_BLANK_SLOT],
                      .label_emissions = recursion->label_emissions,
                      .after = {after.blanks + band.first, after.labels + label}};
}
