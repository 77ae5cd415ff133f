/* RNN-T's second read of the logits and its one write, from the lattice or from given factors. */
#include "kernels/rnnt/cpu/loss.h"

#include "kernels/loss/cpu/method.h"
#include "kernels/rnnt/factors.h"

/* The blank's and the label's entries are in float64: on a confident row their two terms nearly cancel.
 * `label_boost` is FastEmit (Yu et al., "FastEmit: low-latency streaming ASR with sequence-level emission
 * regularization", 2021). */
static void find_factors(const rnnt_work *work, uint32_t frame, loss_range nodes, rnnt_factors *factors) {
    const loss_item *item = &work->lattice.item;
    const loss_problem *problem = item->problem;
    const loss_block logits = rnnt_block_of(item, &problem->logits, frame, nodes);
    const loss_norm *norms = rnnt_norms_of(work, frame, nodes.first);
    double softmax[LOSS_MAX_BLOCK_ROWS][3]; /* at the peak, the blank and the label */
    for (uint32_t row = 0; row < logits.rows; row++) {
        const loss_pair arcs = problem->normalized
                                   ? (loss_pair){LOG_ZERO, LOG_ZERO}
                                   : rnnt_read_arcs(item, &logits, row, nodes.first + row, norms[row]);
        softmax[row][0] = problem->normalized ? LOG_ZERO : -norms[row].log_sum;
        softmax[row][1] = arcs.blank;
        softmax[row][2] = arcs.label;
    }
    item->simd->exp_each((double *)softmax, (size_t)3 * logits.rows);
    for (uint32_t row = 0; row < logits.rows; row++) {
        loss_pair taken = rnnt_emissions(&work->lattice, frame, nodes.first + row);
        taken.label *= problem->label_boost;
        const double total = taken.blank + taken.label;
        factors[row] =
            (rnnt_factors){norms[row].shift, softmax[row][0] * total, softmax[row][1] * total - taken.blank,
                           softmax[row][2] * total - taken.label};
    }
}

static void write_rows(const loss_item *item, uint32_t frame, loss_range nodes, const rnnt_factors *factors) {
    const loss_problem *problem = item->problem;
    const loss_block logits = rnnt_block_of(item, &problem->logits, frame, nodes);
    const loss_block grad = rnnt_block_of(item, &problem->grad, frame, nodes);
    loss_norm norms[LOSS_MAX_BLOCK_ROWS];
    double multiples[LOSS_MAX_BLOCK_ROWS];
    for (uint32_t row = 0; row < grad.rows; row++) {
        /* A row without a softmax has no peak either, and its exponentials must not overflow. */
        norms[row] = (loss_norm){factors[row].softmax == 0 ? (double)INFINITY : factors[row].shift, 0};
        multiples[row] = factors[row].softmax;
    }
    loss_write_exponentials(item, &logits, &grad, norms, multiples);
    for (uint32_t row = 0; row < grad.rows; row++) {
        /* The blank comes second, since it stands in for the last node's label. */
        loss_write(&grad, row, rnnt_label_at(item, nodes.first + row),
                   rnnt_clipped(problem, factors[row].label) * item->grad_scale);
        loss_write(&grad, row, problem->blank, rnnt_clipped(problem, factors[row].blank) * item->grad_scale);
    }
}

/* Fills a frame's rows from `first` up to `end`, in the gradient and in the factors. */
static void fill_rows(const loss_item *item, uint32_t frame, uint32_t first, uint32_t end, double filler) {
    const loss_problem *problem = item->problem;
    if (problem->with_grad)
        loss_fill(item, loss_some_rows(loss_rows_of(item, &problem->grad, frame), first, end), filler);
    for (uint32_t row = first; problem->gives_factors && row < end; row++)
        rnnt_store_factors(problem, item->index, frame, row, rnnt_filled_factors(filler));
}

static rnnt_factors given_factors(const loss_item *item, uint32_t frame, uint32_t node) {
    return rnnt_load_factors(item->problem, item->index, frame, node - rnnt_given_nodes(item, frame).first);
}

static void write_block(const rnnt_work *work, uint32_t frame, loss_range nodes) {
    const loss_item *item = &work->lattice.item;
    const loss_problem *problem = item->problem;
    const uint32_t first_row = nodes.first - rnnt_given_nodes(item, frame).first,
                   rows = nodes.end - nodes.first;
    rnnt_factors factors[LOSS_MAX_BLOCK_ROWS];
    for (uint32_t row = 0; problem->takes_factors && row < rows; row++)
        factors[row] = given_factors(item, frame, nodes.first + row);
    if (!problem->takes_factors)
        find_factors(work, frame, nodes, factors);
    for (uint32_t row = 0; problem->gives_factors && row < rows; row++)
        rnnt_store_factors(problem, item->index, frame, first_row + row, factors[row]);
    if (problem->with_grad)
        write_rows(item, frame, nodes, factors);
}

static bool is_visited(const rnnt_lattice *lattice, uint32_t frame, uint32_t node) {
    if (lattice->item.problem->takes_factors) {
        const rnnt_factors factors = given_factors(&lattice->item, frame, node);
        return factors.softmax != 0 || factors.blank != 0 || factors.label != 0;
    }
    loss_pair taken = rnnt_emissions(lattice, frame, node);
    return taken.blank != 0 || taken.label != 0;
}

/* In most of a long lattice the occupancy underflows, and the logits there need no second read. */
static loss_range visited_nodes(const rnnt_lattice *lattice, uint32_t frame) {
    const loss_item *item = &lattice->item;
    loss_range nodes =
        item->problem->takes_factors ? rnnt_given_nodes(item, frame) : rnnt_open_nodes(lattice, frame);
    while (nodes.first < nodes.end && !is_visited(lattice, frame, nodes.first))
        nodes.first++;
    while (nodes.first < nodes.end && !is_visited(lattice, frame, nodes.end - 1))
        nodes.end--;
    return nodes;
}

static void write_frame(const rnnt_work *work, uint32_t frame) {
    const loss_item *item = &work->lattice.item;
    const loss_problem *problem = item->problem;
    const loss_range given = rnnt_given_nodes(item, frame);
    const bool is_nan = problem->takes_factors ? given.first < given.end &&
                                                     isnan(given_factors(item, frame, given.first).softmax)
                                               : item->nonfinite;
    if (is_nan || (!problem->takes_factors && work->lattice.log_likelihood == LOG_ZERO)) {
        const uint32_t nan_rows = is_nan ? given.end - given.first : 0;
        fill_rows(item, frame, 0, nan_rows, NAN);
        fill_rows(item, frame, nan_rows, problem->rows, 0);
        return;
    }
    const loss_range visited = visited_nodes(&work->lattice, frame);
    const uint32_t at_once = loss_block_rows(problem);
    fill_rows(item, frame, 0, visited.first - given.first, 0);
    for (uint32_t first = visited.first; first < visited.end && loss_goes_on(item); first += at_once)
        write_block(work, frame, (loss_range){first, LESSER(first + at_once, visited.end)});
    fill_rows(item, frame, visited.end - given.first, problem->rows, 0);
}

void rnnt_write_gradient(void *context, loss_part part) {
    const rnnt_work *work = context;
    const loss_item *item = &work->lattice.item;
    if (!loss_has_row_factors(item->problem))
        return;
    const uint32_t length = item->lengths.frames;
    const loss_range frames = loss_part_range(part, length),
                     padding = loss_part_range(part, item->problem->frames - length);
    for (uint32_t frame = frames.first; frame < frames.end && loss_goes_on(item); frame++)
        write_frame(work, frame);
    for (uint32_t frame = padding.first; frame < padding.end && loss_goes_on(item); frame++)
        fill_rows(item, length + frame, 0, item->problem->rows, 0);
}

static void scale_durations(void *context, loss_part part) {
    const loss_item *item = &((const rnnt_work *)context)->lattice.item;
    const loss_problem *problem = item->problem;
    const loss_range frames = loss_part_range(part, problem->duration_count > 0 ? problem->frames : 0);
    for (uint32_t frame = frames.first; frame < frames.end && loss_goes_on(item); frame++)
        for (uint32_t row = 0; row < problem->rows; row++)
            rnnt_scale_given_durations(problem, item->index, frame, row, item->grad_scale);
}

static void *lay_out(arena *memory, const loss_problem *problem) {
    (void)problem;
    return ARENA_TAKE(memory, rnnt_work, 1);
}

const loss_method rnnt_gradient_method = {
    .lay_out = lay_out, .stages = {{rnnt_write_gradient, LOSS_BY_ROWS}, {scale_durations, LOSS_BY_ROWS}}};
