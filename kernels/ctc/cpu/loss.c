/* The CTC loss on the CPU. The alpha and beta recursions each store their sums as far as the middle frame,
 * and from there on combine them with those that the other has stored. */
#include "kernels/ctc/cpu/lattice.h"
#include "kernels/loss/cpu/method.h"

typedef struct direction {
    _Alignas(ARENA_ALIGNMENT) ctc_recursion recursion; /* the two may run on different cores */
    ctc_states spare;
} direction;

/* Once a frame has both alpha and beta, the entries of its gradient overwrite its emissions. */
typedef struct ctc_work {
    ctc_lattice lattice;
    double *kept; /* [frame, blanks or labels, u], before they emit */
    double log_likelihood;
    direction directions[2];
} ctc_work;

static void *lay_out(arena *memory, const loss_problem *problem) {
    size_t u_count = ctc_max_u_count(problem);
    ctc_work work = {.lattice = ctc_lattice_lay_out(memory, problem)};
    work.kept = ARENA_TAKE(memory, double, problem->with_grad ? 2 * u_count * problem->frames : 0);
    for (int i = 0; i < 2; i++) {
        work.directions[i].recursion = ctc_recursion_lay_out(memory, problem, i == 0);
        work.directions[i].spare.blanks = ARENA_TAKE(memory, double, u_count);
        work.directions[i].spare.labels = ARENA_TAKE(memory, double, u_count);
    }
    return loss_place(memory, &work, sizeof work);
}

static ctc_states kept_at(const ctc_work *work, uint32_t frame) {
    double *blanks = work->kept + (size_t)frame * 2 * work->lattice.u_count;
    return (ctc_states){blanks, blanks + work->lattice.u_count};
}

static bool has_recursion(const ctc_work *work, const ctc_recursion *recursion) {
    const loss_item *item = &work->lattice.item;
    return work->lattice.fits && !item->nonfinite && (recursion->forward || item->problem->with_grad);
}

static uint32_t frame_at(const ctc_work *work, const ctc_recursion *recursion, uint32_t step) {
    return recursion->forward ? step : work->lattice.item.lengths.frames - 1 - step;
}

static uint32_t steps_to_middle(const ctc_work *work, const ctc_recursion *recursion) {
    return (work->lattice.item.lengths.frames + recursion->forward) / 2;
}

static void take_frame(const ctc_lattice *lattice, ctc_recursion *recursion, uint32_t frame,
                       ctc_states arrived) {
    loss_range band = ctc_band(lattice, frame);
    ctc_step step = ctc_recursion_advance(recursion, lattice, frame);
    lattice->item.simd->ctc_sum(&step, band.end - band.first, arrived, lattice->item.exact);
}

static void alpha_beta_to_middle(void *context, loss_part part) {
    ctc_work *work = context;
    const loss_item *item = &work->lattice.item;
    direction *own = &work->directions[part.index];
    if (!has_recursion(work, &own->recursion))
        return;
    ctc_recursion_begin(&own->recursion, &work->lattice);
    for (uint32_t step = 0; step < steps_to_middle(work, &own->recursion) && loss_goes_on(item); step++) {
        uint32_t frame = frame_at(work, &own->recursion, step);
        take_frame(&work->lattice, &own->recursion, frame,
                   item->problem->with_grad ? kept_at(work, frame) : own->spare);
    }
}

/* Finds a frame's gradient, in float64: on a confident frame both probability and occupancy are near 1. */
static void meet(const ctc_work *work, const direction *own, uint32_t frame) {
    const ctc_lattice *lattice = &work->lattice;
    const loss_simd *simd = lattice->item.simd;
    const loss_range band = ctc_band(lattice, frame);
    const size_t count = band.end - band.first, kept_label = band.first + !own->recursion.forward;
    const ctc_states kept = kept_at(work, frame), weights = own->spare;
    simd->add(own->recursion.now.blanks + band.first, kept.blanks, count, weights.blanks);
    simd->add(own->recursion.now.labels + kept_label, kept.labels, count, weights.labels);
    double share = simd->weigh(weights.blanks, weights.labels, count, lattice->item.exact), blanks = 0;

    double *entries = ctc_emissions_at(lattice, frame);
    if (lattice->item.problem->normalized)
        memset(entries, 0, lattice->slots * sizeof *entries);
    else
        simd->exp_each(entries, lattice->slots);
    for (size_t i = 0; i < count; i++) {
        blanks += weights.blanks[i];
        entries[lattice->slot_of[kept_label + i]] -= weights.labels[i] * share;
    }
    entries[CTC_BLANK_SLOT] -= blanks * share;
}

static void alpha_beta_from_middle(void *context, loss_part part) {
    ctc_work *work = context;
    const loss_item *item = &work->lattice.item;
    direction *own = &work->directions[part.index];
    if (!has_recursion(work, &own->recursion))
        return;
    for (uint32_t step = steps_to_middle(work, &own->recursion);
         step < item->lengths.frames && loss_goes_on(item); step++) {
        uint32_t frame = frame_at(work, &own->recursion, step);
        take_frame(&work->lattice, &own->recursion, frame, own->spare);
        if (item->problem->with_grad)
            meet(work, own, frame);
    }
}

static void report(void *context, loss_part part) {
    (void)part;
    ctc_work *work = context;
    const loss_item *item = &work->lattice.item;
    const ctc_recursion *forward = &work->directions[0].recursion;
    uint32_t last = item->lengths.labels;
    work->log_likelihood = has_recursion(work, forward)
                               ? log_add(forward->now.blanks[last], forward->now.labels[last], item->exact)
                               : LOG_ZERO;
    loss_report(item, work->log_likelihood);
}

static void write_frames(const ctc_lattice *lattice, uint32_t first, uint32_t end) {
    const loss_item *item = &lattice->item;
    const loss_block logits = loss_some_rows(loss_frames_of(item, &item->problem->logits), first, end);
    const loss_block grad = loss_some_rows(loss_frames_of(item, &item->problem->grad), first, end);
    double occupancies[LOSS_MAX_BLOCK_ROWS];
    for (uint32_t row = 0; row < grad.rows; row++)
        occupancies[row] = 1;
    loss_write_softmax(item, &logits, &grad, &lattice->norms[first], occupancies);
    for (uint32_t row = 0; row < grad.rows; row++) {
        const double *entries = ctc_emissions_at(lattice, first + row);
        for (uint32_t slot = CTC_BLANK_SLOT; slot < lattice->slots; slot++)
            loss_write(&grad, row, lattice->class_of[slot], entries[slot] * item->grad_scale);
    }
}

static void write_gradient(void *context, loss_part part) {
    const ctc_work *work = context;
    const loss_item *item = &work->lattice.item;
    if (!item->problem->with_grad)
        return;
    const loss_block grad = loss_frames_of(item, &item->problem->grad);
    const uint32_t length = item->lengths.frames, at_once = loss_block_rows(item->problem);
    const loss_range frames = loss_part_range(part, length),
                     padding = loss_part_range(part, grad.rows - length);
    loss_fill(item, loss_some_rows(grad, length + padding.first, length + padding.end), 0);
    if (work->log_likelihood == LOG_ZERO) {
        loss_fill(item, loss_some_rows(grad, frames.first, frames.end), item->nonfinite ? NAN : 0);
        return;
    }
    for (uint32_t first = frames.first; first < frames.end && loss_goes_on(item); first += at_once)
        write_frames(&work->lattice, first, LESSER(first + at_once, frames.end));
}

const loss_method ctc_loss_method = {.lay_out = lay_out,
                                     .stages = {{ctc_assign_slots, LOSS_WHOLE},
                                                {ctc_gather_emissions, LOSS_BY_ROWS},
                                                {alpha_beta_to_middle, LOSS_BY_DIRECTION},
                                                {alpha_beta_from_middle, LOSS_BY_DIRECTION},
                                                {report, LOSS_WHOLE},
                                                {write_gradient, LOSS_BY_ROWS}}};
