/* TDT on the CPU. RNN-T's passes over the logits serve its tokens, and meet it in an RNN-T lattice, which
 * holds first their log-probabilities and then their occupancies. */
#include "kernels/rnnt/cpu/loss.h"
#include "kernels/loss/cpu/method.h"
#include "kernels/tdt/lattice.h"

enum { TERMS_AT_ONCE = 1024 };

typedef struct tdt_work {
    rnnt_work tokens;
    tdt_lattice lattice;
} tdt_work;

static void *lay_out(arena *memory, const loss_problem *problem) {
    const uint32_t width = problem->max_labels + 1;
    const size_t nodes = (size_t)problem->frames * width;
    tdt_work work = {rnnt_work_lay_out(memory, problem),
                     {.duration_count = problem->duration_count, .width = width}};
    work.lattice.arcs = ARENA_TAKE(memory, loss_pair, nodes * problem->duration_count);
    work.lattice.alphas = ARENA_TAKE(memory, double, loss_has_row_factors(problem) ? nodes : 0);
    work.lattice.betas = ARENA_TAKE(memory, double, nodes);
    return loss_place(memory, &work, sizeof work);
}

static void begin(void *context, loss_part part) {
    tdt_work *work = context;
    rnnt_lattice *tokens = &work->tokens.lattice;
    work->lattice.lengths = tokens->item.lengths;
    work->lattice.durations = tokens->item.durations;
    rnnt_shape_lattice(tokens, part);
    for (uint32_t index = 0; tokens->connected && index < rnnt_diagonal_count(&tokens->item); index++)
        tokens->diagonals[index].share = 1;
}

static void set_arcs(void *context, loss_part part) {
    tdt_work *work = context;
    loss_item *item = &work->tokens.lattice.item;
    const loss_range frames = loss_part_range(part, item->lengths.frames);
    for (uint32_t frame = frames.first; frame < frames.end && loss_goes_on(item); frame++)
        for (uint32_t u = 0; u <= item->lengths.labels; u++)
            if (!tdt_set_arcs(&work->lattice, item->problem, item->index,
                              tdt_node_at(&work->lattice, frame, u),
                              rnnt_get_arcs(&work->tokens.lattice, frame, u)))
                item->nonfinite = true;
}

/* Sums `count` nodes of a diagonal, from `first` on. Their terms are listed, so that one loop takes all the
 * exponentials. */
PORTABLE void sum_nodes(const tdt_work *work, tdt_node first, uint32_t count, bool is_forward) {
    const tdt_lattice lattice = work->lattice;
    const loss_simd *simd = work->tokens.lattice.item.simd;
    const size_t each = (size_t)2 * lattice.duration_count;
    double terms[TERMS_AT_ONCE], peaks[TERMS_AT_ONCE / 2], rests[TERMS_AT_ONCE / 2];
    for (uint32_t i = 0; i < count; i++) {
        const tdt_node node = {first.frame - i, first.u + i, first.row};
        double *own = terms + i * each, peak = LOG_ZERO;
        for (size_t k = 0; k < lattice.duration_count; k++) {
            const loss_pair sums = is_forward ? tdt_entering(&lattice, node, (uint32_t)k)
                                              : tdt_leaving(&lattice, node, (uint32_t)k);
            own[2 * k] = sums.blank;
            own[2 * k + 1] = sums.label;
            peak = GREATER(GREATER(sums.blank, sums.label), peak);
        }
        peaks[i] = peak;
        for (size_t k = 0; k < lattice.duration_count && peak > LOG_ZERO; k++) {
            own[2 * k] -= peak;
            own[2 * k + 1] -= peak;
        }
    }
    simd->exp_each(terms, count * each);
    for (uint32_t i = 0; i < count; i++) {
        double total = 0;
        for (size_t term = 0; term < each; term++)
            total += terms[i * each + term];
        rests[i] = GREATER(total - 1, 0);
    }
    simd->log1p_each(rests, count);
    double *sums = (is_forward ? lattice.alphas : lattice.betas) + tdt_cell(&lattice, first.row, first.u);
    for (uint32_t i = 0; i < count; i++)
        sums[i] = peaks[i] + rests[i];
}

PORTABLE void sum_lattice(const tdt_work *work, bool is_forward) {
    const loss_item *item = &work->tokens.lattice.item;
    const uint32_t frames = item->lengths.frames, diagonals = rnnt_diagonal_count(item);
    const uint32_t at_once = TERMS_AT_ONCE / (2 * work->lattice.duration_count);
    for (uint32_t step = 0; step < diagonals && loss_goes_on(item); step++) {
        const uint32_t diagonal = is_forward ? step : diagonals - 1 - step,
                       end = LESSER(diagonal, item->lengths.labels) + 1;
        for (uint32_t u = diagonal < frames ? 0 : diagonal - frames + 1; u < end; u += at_once)
            sum_nodes(work, tdt_node_at(&work->lattice, diagonal - u, u), LESSER(end - u, at_once),
                      is_forward);
    }
}

static bool is_open(const tdt_work *work) {
    return work->tokens.lattice.connected && !work->tokens.lattice.item.nonfinite;
}

/* Beta at the first node is the log-likelihood, so a loss without its gradient needs no alpha. */
static void alpha_beta(void *context, loss_part part) {
    const tdt_work *work = context;
    if (is_open(work) && part.index == 0)
        sum_lattice(work, false);
    else if (is_open(work) && loss_has_row_factors(work->tokens.lattice.item.problem))
        sum_lattice(work, true);
}

static void report(void *context, loss_part part) {
    (void)part;
    tdt_work *work = context;
    work->tokens.lattice.log_likelihood = is_open(work) ? work->lattice.betas[0] : LOG_ZERO;
    loss_report(&work->tokens.lattice.item, work->tokens.lattice.log_likelihood);
}

static void finish_nodes(void *context, loss_part part) {
    const tdt_work *work = context;
    const rnnt_lattice *tokens = &work->tokens.lattice;
    const loss_item *item = &tokens->item;
    const loss_problem *problem = item->problem;
    const loss_range frames = loss_part_range(part, loss_has_row_factors(problem) ? problem->frames : 0);
    for (uint32_t frame = frames.first; frame < frames.end && loss_goes_on(item); frame++) {
        const uint32_t nodes = frame < item->lengths.frames ? item->lengths.labels + 1 : 0;
        for (uint32_t u = 0; u < problem->rows; u++) {
            if (u >= nodes || tokens->log_likelihood == LOG_ZERO) {
                tdt_fill_durations(problem, item->index, frame, u, u < nodes && item->nonfinite ? NAN : 0);
                continue;
            }
            const loss_pair taken = tdt_finish_node(&work->lattice, problem, item->index,
                                                    tdt_node_at(&work->lattice, frame, u), item->grad_scale);
            rnnt_set_weights(tokens, frame, u, taken);
        }
    }
}

const loss_method tdt_loss_method = {.lay_out = lay_out,
                                     .stages = {{begin, LOSS_WHOLE},
                                                {rnnt_gather_arcs, LOSS_BY_ROWS},
                                                {set_arcs, LOSS_BY_ROWS},
                                                {alpha_beta, LOSS_BY_DIRECTION},
                                                {report, LOSS_WHOLE},
                                                {finish_nodes, LOSS_BY_ROWS},
                                                {rnnt_write_gradient, LOSS_BY_ROWS}}};
