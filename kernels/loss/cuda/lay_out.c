/* Sizes a loss job's lattice, chooses its row tiling, and divides its workspace into arrays. */
#include "kernels/loss/cuda/lay_out.h"

#include "kernels/decode/beam.h"
#include "kernels/loss/loss.h"
#include "kernels/rnnt/cuda/simple.h"

/* The most threads on a row, and the most logits in a block. CTC and decoding read a row again, so
 * their blocks take no more than the cache holds. */
enum { CTC_GROUP_PER_BYTE = 32, CTC_BLOCK_BYTES = 16 << 10, RNNT_GROUP = 64, RNNT_BLOCK_BYTES = 64 << 10 };

enum { WIDEST_LOAD = 16, BLOCKS_TO_FILL_A_GPU = 2048 };

/* Returns the OR of all rows' addresses, in elements. Its lowest set bit is their common alignment. */
static uint64_t misalignment(const loss_problem *problem, const loss_values *values) {
    return (uintptr_t)values->data / dtype_size(problem->dtype) | (values->class_stride != 1) |
           (uint64_t)(problem->items > 1 ? values->item_stride : 0) |
           (uint64_t)(problem->frames > 1 ? values->frame_stride : 0) |
           (uint64_t)(problem->rows > 1 ? values->row_stride : 0);
}

/* The same for the distances from the rows of the logits to those of the gradient. */
static uint64_t relative_misalignment(const loss_problem *problem) {
    const loss_values *from = &problem->logits, *to = &problem->grad;
    const loss_values distances = {NULL, to->item_stride - from->item_stride,
                                   to->frame_stride - from->frame_stride, to->row_stride - from->row_stride,
                                   to->class_stride};
    return misalignment(problem, &distances) |
           ((uintptr_t)to->data - (uintptr_t)from->data) / dtype_size(problem->dtype);
}

static uint32_t lowest_bit(uint64_t bits) {
    return (uint32_t)(bits & -bits);
}

/* A sum across threads costs as much as many loads of halves, so few threads share a row unless it is long.
 */
static uint64_t transducer_group(const loss_problem *problem) {
    enum { LEAST = 16, VALUES_PER_THREAD = 128 };
    if (dtype_size(problem->dtype) > 2)
        return RNNT_GROUP;
    return LESSER(GREATER(power_of_two_at_least(problem->classes / VALUES_PER_THREAD), LEAST), RNNT_GROUP);
}

/* The pack, the group and a row's address set the order of its sum, so no other job may bear on the first
 * two. */
static loss_tiling tiling_of(const loss_problem *problem) {
    const uint32_t widest = WIDEST_LOAD / (uint32_t)dtype_size(problem->dtype);
    const uint32_t pack = lowest_bit(problem->classes | widest | misalignment(problem, &problem->logits));
    const uint32_t grad_pack =
        lowest_bit(pack | (problem->with_grad ? misalignment(problem, &problem->grad) : 0));
    const bool rereads = loss_is_ctc(problem) || problem->kind == LOSS_DECODE;
    uint64_t widest_group =
        rereads ? CTC_GROUP_PER_BYTE * dtype_size(problem->dtype) : transducer_group(problem);
    uint64_t max_values = rereads ? CTC_BLOCK_BYTES / dtype_size(problem->dtype)
                                  : RNNT_BLOCK_BYTES / dtype_size(problem->dtype);
    uint64_t group = LESSER(
        power_of_two_at_least(divide_up(problem->classes, LOSS_VALUES_PER_THREAD * 3 / 2)), widest_group);
    uint64_t all_rows = (uint64_t)problem->items * problem->frames * problem->rows;
    uint64_t rows = LESSER(max_values / problem->classes, all_rows / BLOCKS_TO_FILL_A_GPU);
    if (problem->kind == LOSS_DECODE) /* each warp then lists the best classes of a row */
        rows = GREATER(rows, LOSS_WARPS);
    uint64_t max_rows = LOSS_THREADS / divide_up(group, 32), at_once = LOSS_THREADS / group;
    /* A row's threads take one value each of its two edges. */
    const bool has_edges =
        pack < widest && problem->logits.class_stride == 1 && group >= 2 * (uint64_t)widest;
    const bool has_grad_edges = has_edges && lowest_bit(widest | relative_misalignment(problem)) == widest;
    return (loss_tiling){.pack = has_edges ? widest : pack,
                         .grad_pack = has_grad_edges ? widest : grad_pack,
                         .has_edges = has_edges,
                         .has_grad_edges = has_grad_edges,
                         .group = (uint32_t)group,
                         .rows = (uint32_t)(GREATER(LESSER(rows, max_rows) / at_once, 1) * at_once)};
}

static void lay_out_wavefronts(loss_work *work, arena *workspace) {
    size_t items = work->problem.items;
    work->carried = ARENA_TAKE(workspace, loss_pair, items * work->directions * work->u_count);
    size_t edges = work->chunks > 1 ? items * work->directions * work->chunks : 0;
    work->edges = ARENA_TAKE(workspace, double, edges * 2 * LOSS_EDGE_STEPS);
}

static void lay_out_ctc(loss_work *work, arena *workspace) {
    size_t items = work->problem.items, frames = items * work->problem.frames;
    bool aligns = work->problem.kind == LOSS_ALIGN;
    work->column_of = ARENA_TAKE(workspace, uint32_t, items * work->u_count);
    work->class_of = ARENA_TAKE(workspace, uint32_t, items * work->columns);
    work->emissions = ARENA_TAKE(workspace, double, frames * work->columns);
    /* The scaled recursions need both alpha and beta to tell whether they were accurate. */
    work->tries_scaled &= work->directions == 2 && work->problem.dtype != KILN_F64 &&
                          work->u_count <= LOSS_SCALED_MAX_U_COUNT &&
                          work->problem.frames <= LOSS_SCALED_MAX_FRAMES;
    work->probabilities = ARENA_TAKE(workspace, double, work->tries_scaled ? frames * work->columns : 0);
    for (int direction = LOSS_FORWARD; direction <= LOSS_BACKWARD; direction++)
        work->states[direction] =
            ARENA_TAKE(workspace, loss_pair, work->directions == 2 ? frames * work->u_count : 0);
    work->row_sums = ARENA_TAKE(workspace, loss_row_sum, aligns ? frames : 0);
    work->moves = ARENA_TAKE(workspace, uint8_t, aligns ? items * work->steps * work->u_count : 0);
}

static void lay_out_simple(loss_work *work, arena *workspace) {
    const loss_problem *problem = &work->problem;
    const size_t items = problem->items, nodes = items * problem->frames * work->u_count;
    const size_t rows = items * (problem->frames + work->u_count),
                 real = problem->dtype == KILN_F64 ? sizeof(double) : sizeof(float);
    work->side_rows = ARENA_TAKE(workspace, simple_row, rows);
    work->normalisers = ARENA_TAKE(workspace, simple_normaliser, problem->with_grad ? nodes : 0);
    work->slopes = ARENA_TAKE(workspace, loss_pair, problem->with_grad ? nodes : 0);
    work->weights = arena_take(workspace, problem->with_grad ? nodes : 0, real);
    work->totals = ARENA_TAKE(workspace, simple_totals, problem->with_grad ? rows : 0);
}

static void lay_out_transducer(loss_work *work, arena *workspace) {
    const loss_problem *problem = &work->problem;
    const size_t items = problem->items, frames = items * problem->frames, nodes = frames * work->u_count;
    work->starts = ARENA_TAKE(workspace, uint32_t, problem->starts.present ? frames : 0);
    if (problem->kind == LOSS_PRUNING || problem->takes_factors)
        return;
    const bool meets = work->directions == 2;
    work->log_total_count = meets ? (uint32_t)divide_up(work->steps, LOSS_NORMALIZE_STEPS) : 0;
    work->log_totals = ARENA_TAKE(workspace, double, items * work->log_total_count);
    work->sums[LOSS_FORWARD] = ARENA_TAKE(workspace, double, meets ? nodes : 0);
    work->sums[LOSS_BACKWARD] = ARENA_TAKE(workspace, double, meets || problem->kind == LOSS_TDT ? nodes : 0);
    work->arcs = ARENA_TAKE(workspace, loss_pair, nodes);
    work->lattice_arcs = loss_alters_arcs(problem) ? ARENA_TAKE(workspace, loss_pair, nodes) : work->arcs;
    work->occupancies = ARENA_TAKE(workspace, loss_pair, loss_stores_occupancies(work) ? nodes : 0);
    work->durations = ARENA_TAKE(workspace, uint32_t, items * problem->duration_count);
    work->duration_arcs = ARENA_TAKE(workspace, loss_pair, nodes * problem->duration_count);
    if (problem->kind == LOSS_SIMPLE)
        lay_out_simple(work, workspace);
    else
        work->row_sums =
            ARENA_TAKE(workspace, loss_row_sum, loss_has_row_factors(problem) ? frames * problem->rows : 0);
}

static void lay_out_decoding(loss_work *work, arena *workspace) {
    const loss_problem *problem = &work->problem;
    const size_t items = problem->items, frames = items * problem->frames;
    work->decoded_frames = ARENA_TAKE(workspace, decode_frame, frames);
    work->best_classes = ARENA_TAKE(workspace, decode_class, frames * decode_class_count(problem));
    work->tokens = ARENA_TAKE(workspace, decode_token, frames * problem->decoding.beam);
    work->entries = ARENA_TAKE(workspace, decode_entry, items * problem->decoding.beam);
}

void loss_lay_out(loss_work *work, uint32_t chunk_width, arena *workspace) {
    const loss_problem *problem = &work->problem;
    work->u_count = loss_u_count(problem);
    work->steps = problem->frames + (loss_is_ctc(problem) ? 1 : work->u_count - 1);
    work->columns = LESSER(work->u_count, problem->classes);
    work->chunks = (uint32_t)divide_up(work->u_count, chunk_width);
    work->directions = loss_wants_occupancies(problem) ? 2 : 1;
    work->tiling = tiling_of(problem);
    work->min_error_rank = UINT64_MAX;
    work->items = ARENA_TAKE(workspace, loss_item, problem->items);
    work->first_labels = ARENA_TAKE(workspace, uint32_t, problem->concatenated ? problem->items : 0);
    loss_take_arrays(&work->problem, workspace);
    work->labels = ARENA_TAKE(workspace, uint32_t, (size_t)problem->items * work->u_count);
    lay_out_wavefronts(work, workspace);
    if (loss_is_ctc(problem))
        lay_out_ctc(work, workspace);
    else if (problem->kind == LOSS_DECODE)
        lay_out_decoding(work, workspace);
    else
        lay_out_transducer(work, workspace);
}
