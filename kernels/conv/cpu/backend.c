/* The convolutions on the CPU, as GEMMs of packed panels (Goto and van de Geijn, "Anatomy of high-performance
 * matrix multiplication", 2008). A task is one tile, or one split of its depth where tiles are few. */
#include "kernels/common/arena.h"
#include "kernels/common/parallel.h"
#include "kernels/conv/conv.h"
#include "kernels/conv/cpu/gemm.h"
#include "kernels/conv/cpu/simd.h"

/* Below this, waking other threads costs more than it saves. */
#define MIN_PARALLEL_COST_US 200.0

enum { MAX_SPLIT_TASKS = 32, MIN_SPLIT = 2048 };

typedef struct schedule {
    const op_job *job;
    const op_thread_pool *thread_pool;
    conv_problem problem;
    conv_result result;
    int64_t phases, down, across; /* the last two count the tiles of one GEMM */
    int64_t tiles, splits;
    unsigned threads;
    conv_macrokernel *macrokernel;
    kiln_dtype real;
    char *panels;    /* a set for each thread */
    conv_sums *sums; /* one for each thread, or for each split of each tile if there are several */
} schedule;

typedef struct tile {
    conv_gemm gemm;
    conv_range rows, columns;
} tile;

static int64_t pieces(int64_t total, int64_t size) {
    return (total + size - 1) / size;
}

static conv_range piece(int64_t total, int64_t size, int64_t index) {
    return (conv_range){index * size, LESSER(total - index * size, size)};
}

static size_t panel_bytes(const schedule *plan, int64_t rows) {
    return (size_t)(rows * CONV_PITCH * conv_real_size(plan->real));
}

/* Only dx needs a mask. */
static size_t thread_bytes(const schedule *plan) {
    return panel_bytes(plan, CONV_TILE_ROWS + (plan->result == CONV_RESULT_DX ? 2 : 1) * CONV_PANEL);
}

static conv_panels panels_of(const schedule *plan, unsigned thread, bool masked) {
    char *left = plan->panels + thread * thread_bytes(plan),
         *right = left + panel_bytes(plan, CONV_TILE_ROWS);
    return (conv_panels){plan->real, left, right, masked ? right + panel_bytes(plan, CONV_PANEL) : NULL};
}

/* The splits follow from the shapes alone, since they bear on the last bits. */
static schedule lay_out(arena *memory, const op_job *job, const op_thread_pool *thread_pool,
                        conv_result result) {
    schedule plan = {
        .job = job, .thread_pool = thread_pool, .problem = conv_problem_of(job), .result = result};
    const conv_problem *problem = &plan.problem;
    if (!(result == CONV_RESULT_Y    ? !problem->backward
          : result == CONV_RESULT_DX ? problem->wants_dx
          : result == CONV_RESULT_DW ? problem->wants_dw
                                     : problem->wants_db))
        return plan;
    const conv_gemm first = conv_gemm_of(problem, result, 0, 0);
    plan.phases = conv_phase_count(problem, result);
    plan.down = pieces(conv_index_size(&first.result.rows), CONV_TILE_ROWS);
    plan.across = pieces(conv_index_size(&first.result.columns), CONV_PANEL);
    plan.tiles = plan.down * plan.across * plan.phases * problem->groups;
    if (plan.tiles == 0)
        return plan;
    int64_t splits = LESSER(MAX_SPLIT_TASKS / plan.tiles, conv_index_size(&first.left.columns) / MIN_SPLIT);
    plan.splits = GREATER(splits, 1);
    plan.threads = job->cost_us[BACKEND_CPU] < MIN_PARALLEL_COST_US
                       ? 1
                       : (unsigned)LESSER(thread_pool->threads, plan.tiles * plan.splits);
    plan.macrokernel = CPU_PICK(thread_pool->level, conv_macrokernel_portable, conv_macrokernel_avx2,
                                conv_macrokernel_avx512);
    plan.real = problem->in_float64 ? KILN_F64 : KILN_F32;
    plan.panels = arena_take(memory, plan.threads, thread_bytes(&plan));
    plan.sums =
        ARENA_TAKE(memory, conv_sums, plan.splits > 1 ? (size_t)(plan.tiles * plan.splits) : plan.threads);
    return plan;
}

void conv_cpu_measure(op_batch *batch) {
    for (size_t i = 0; i < batch->count; i++)
        for (conv_result result = CONV_RESULT_Y; result <= CONV_RESULT_DB; result++) {
            arena memory = {0};
            lay_out(&memory, batch->jobs[i], batch->thread_pool, result);
            batch->memory[OP_WORKSPACE].wanted = GREATER(batch->memory[OP_WORKSPACE].wanted, memory.used);
        }
}

/* Returns false if the tile's phase has no such tile. */
static bool find_tile(const schedule *plan, int64_t index, tile *at) {
    int64_t gemm = index / plan->down / plan->across;
    at->gemm = conv_gemm_of(&plan->problem, plan->result, gemm / plan->phases, gemm % plan->phases);
    at->rows = piece(conv_index_size(&at->gemm.result.rows), CONV_TILE_ROWS, index % plan->down);
    at->columns =
        piece(conv_index_size(&at->gemm.result.columns), CONV_PANEL, index / plan->down % plan->across);
    return at->columns.count > 0;
}

/* The mask is the panel of a tensor that has every bit set, so its padding alone is zeros. */
static void pack_mask(conv_matrix matrix, conv_range rows, conv_range columns, const conv_panels *panels) {
    static const union {
        uint64_t bits;
        float as_f32;
        double as_f64;
    } every_bit = {UINT64_MAX};
    matrix.tensor = (strided){.data = (void *)&every_bit, .dtype = panels->real};
    conv_pack(&matrix, rows, columns, panels->real, panels->mask, CONV_PITCH, 1);
}

static void clear_columns(char *panel, kiln_dtype real, int64_t rows, int64_t first, int64_t end) {
    const int64_t size = conv_real_size(real);
    for (int64_t row = 0; first < end && row < rows; row++)
        memset(panel + (row * CONV_PITCH + first) * size, 0, (size_t)((end - first) * size));
}

static int64_t padded_width(const tile *at) {
    return pieces(at->columns.count, CONV_WIDEST_MICROTILE) * CONV_WIDEST_MICROTILE;
}

static void sum_split(const schedule *plan, const tile *at, int64_t split, conv_panels panels,
                      conv_sums *sums) {
    const conv_gemm *gemm = &at->gemm;
    const int64_t depth = conv_index_size(&gemm->left.columns), steps = pieces(depth, CONV_PANEL);
    const int64_t columns = at->columns.count, width = padded_width(at);
    const strided *bias = plan->problem.has_bias && split == 0 ? &plan->problem.bias : NULL;
    for (int64_t row = 0; row < at->rows.count; row++) {
        int64_t filter = gemm->result.rows.first + at->rows.first + row;
        double start = bias ? load_double(bias->data, bias->dtype, filter * bias->strides[0]) : 0;
        for (int64_t i = 0; i < width; i++)
            sums->at[row][i] = start;
    }
    clear_columns(panels.right, panels.real, LESSER(depth, CONV_PANEL), columns, width);
    if (panels.mask)
        clear_columns(panels.mask, panels.real, LESSER(depth, CONV_PANEL), columns, width);
    for (int64_t step = steps * split / plan->splits;
         step < steps * (split + 1) / plan->splits && !op_job_stopped(plan->job); step++) {
        conv_range inner = piece(depth, CONV_PANEL, step);
        conv_pack(&gemm->left, at->rows, inner, panels.real, panels.left, CONV_PITCH, 1);
        if (gemm->right_is_transposed)
            conv_pack(&gemm->right, at->columns, inner, panels.real, panels.right, 1, CONV_PITCH);
        else
            conv_pack(&gemm->right, inner, at->columns, panels.real, panels.right, CONV_PITCH, 1);
        if (panels.mask)
            pack_mask(gemm->right, inner, at->columns, &panels);
        plan->macrokernel(&panels, at->rows.count, columns, inner.count, sums);
    }
}

/* A NaN survives addition. The separate totals let the compiler use vectors. */
static bool may_hold_nan(const conv_sums *sums, const tile *at) {
    enum { TOTALS = 8 };
    double totals[TOTALS] = {0}, total = 0;
    for (int64_t row = 0; row < at->rows.count; row++)
        for (int64_t first = 0; first < at->columns.count; first += TOTALS)
            for (int i = 0; i < TOTALS; i++)
                totals[i] += sums->at[row][first + i];
    for (int i = 0; i < TOTALS; i++)
        total += totals[i];
    return isnan(total);
}

static void sum_tile(void *context, size_t index, unsigned thread) {
    const schedule *plan = context;
    int64_t task = (int64_t)index;
    tile at;
    if (op_job_stopped(plan->job) || !find_tile(plan, task / plan->splits, &at))
        return;
    conv_sums *sums = &plan->sums[plan->splits > 1 ? task : thread];
    sum_split(plan, &at, task % plan->splits, panels_of(plan, thread, false), sums);
    /* The zeros around dy are no terms of dx, yet they make NaN of a weight that is not finite. */
    if (plan->result == CONV_RESULT_DX && may_hold_nan(sums, &at))
        sum_split(plan, &at, task % plan->splits, panels_of(plan, thread, true), sums);
    if (plan->splits == 1)
        conv_store(&at.gemm.result, at.rows, at.columns, (const double *)sums->at, CONV_PANEL);
}

static void join_splits(const schedule *plan, int64_t index) {
    tile at;
    if (op_job_stopped(plan->job) || !find_tile(plan, index, &at))
        return;
    conv_sums *sums = &plan->sums[index * plan->splits];
    for (int64_t split = 1; split < plan->splits; split++)
        for (int64_t row = 0; row < at.rows.count; row++)
            for (int64_t i = 0; i < at.columns.count; i++)
                sums->at[row][i] += sums[split].at[row][i];
    conv_store(&at.gemm.result, at.rows, at.columns, (const double *)sums->at, CONV_PANEL);
}

static void find_result(schedule *plan) {
    parallel_for_until_stopped(plan->threads > 1 ? plan->thread_pool : NULL, plan->job,
                               (size_t)(plan->tiles * plan->splits), sum_tile, plan);
    for (int64_t index = 0; plan->splits > 1 && index < plan->tiles; index++)
        join_splits(plan, index);
}

void conv_cpu_run(op_batch *batch) {
    op_job *job = batch->jobs[batch->slice];
    for (conv_result result = CONV_RESULT_Y; result <= CONV_RESULT_DB; result++) {
        arena memory = {batch->memory[OP_WORKSPACE].data, 0};
        schedule plan = lay_out(&memory, job, batch->thread_pool, result);
        if (plan.panels)
            find_result(&plan);
    }
    job->finished = true;
}
