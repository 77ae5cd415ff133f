/* The most probable CTC path, by Viterbi's algorithm ("Error bounds for convolutional codes and an
 * asymptotically optimum decoding algorithm", 1967). */
#include "kernels/ctc/cpu/lattice.h"
#include "kernels/loss/cpu/method.h"

typedef struct align_work {
    ctc_lattice lattice;
    ctc_recursion recursion;
    uint8_t *moves; /* [frame, u]: the backpointers */
} align_work;

static void *lay_out(arena *memory, const loss_problem *problem) {
    align_work work = {.lattice = ctc_lattice_lay_out(memory, problem)};
    work.recursion = ctc_recursion_lay_out(memory, problem, true);
    work.moves = ARENA_TAKE(memory, uint8_t, ctc_max_u_count(problem) * problem->frames);
    return loss_place(memory, &work, sizeof work);
}

static uint8_t *moves_at(const align_work *work, uint32_t frame) {
    return work->moves + (size_t)frame * work->lattice.u_count;
}

static void find_moves(void *context, loss_part part) {
    (void)part;
    align_work *work = context;
    const ctc_lattice *lattice = &work->lattice;
    if (!lattice->fits || lattice->item.nonfinite)
        return;
    ctc_recursion_begin(&work->recursion, lattice);
    for (uint32_t frame = 0; frame < lattice->item.lengths.frames && loss_goes_on(&lattice->item); frame++) {
        loss_range band = ctc_band(lattice, frame);
        ctc_step step = ctc_recursion_advance(&work->recursion, lattice, frame);
        uint8_t *moves = moves_at(work, frame);
        /* Logits that the client changes meanwhile can lead the backtrace out of the band. */
        memset(moves, 0, band.first);
        memset(moves + band.end, 0, lattice->u_count - band.end);
        lattice->item.simd->ctc_best(&step, band.end - band.first, moves + band.first);
    }
}

static void write_frame(const loss_item *item, uint32_t frame, int32_t column, double score) {
    loss_list_write_index(&item->problem->path, item->index, frame, column);
    loss_list_write_value(&item->problem->frame_scores, item->index, frame, score);
}

static uint32_t states_back(uint8_t moves, bool on_label) {
    if (on_label && moves & CTC_LABEL_SKIPS)
        return 2;
    return moves & (on_label ? CTC_LABEL_STEPS : CTC_BLANK_STEPS) ? 1 : 0;
}

/* State 2u is the blank at u, and 2u + 1 its label. Returns the path's score. */
static double backtrace(const align_work *work, uint32_t state) {
    const ctc_lattice *lattice = &work->lattice;
    double total = 0;
    for (uint32_t frame = lattice->item.lengths.frames; frame-- > 0 && loss_goes_on(&lattice->item);) {
        uint32_t u = state / 2, move = states_back(moves_at(work, frame)[u], state % 2);
        uint32_t slot = state % 2 ? lattice->slot_of[u + 1] : CTC_BLANK_SLOT;
        double score = ctc_emissions_at(lattice, frame)[slot] - lattice->norms[frame].log_sum;
        write_frame(&lattice->item, frame, (int32_t)lattice->class_of[slot], score);
        total += score;
        state -= LESSER(move, state);
    }
    return total;
}

static void write_path(void *context, loss_part part) {
    (void)part;
    const align_work *work = context;
    const loss_item *item = &work->lattice.item;
    const uint32_t last = item->lengths.labels;
    double on_blank = LOG_ZERO, on_label = LOG_ZERO;
    if (work->lattice.fits && !item->nonfinite) {
        on_blank = work->recursion.now.blanks[last];
        on_label = work->recursion.now.labels[last];
    }
    bool found = on_blank > LOG_ZERO || on_label > LOG_ZERO, ends_on_blank = last == 0 || on_blank > on_label;
    loss_report(item, found ? backtrace(work, 2 * last - !ends_on_blank) : LOG_ZERO);
    for (uint32_t frame = found ? item->lengths.frames : 0;
         frame < item->problem->frames && loss_goes_on(item); frame++)
        write_frame(item, frame, -1, 0);
}

const loss_method ctc_align_method = {.lay_out = lay_out,
                                      .stages = {{ctc_assign_slots, LOSS_WHOLE},
                                                 {ctc_gather_emissions, LOSS_BY_ROWS},
                                                 {find_moves, LOSS_WHOLE},
                                                 {write_path, LOSS_WHOLE}}};
