/* Sums a result as GEMMs of packed panels (Goto and van de Geijn, "Anatomy of high-performance matrix
 * multiplication", 2008). A task is one tile, or one split of its depth where tiles are few. */
#include "kernels/common/parallel.h"
#include "kernels/conv/cpu/pass.h"

enum { MIN_SPLIT = 2048, MAX_SPACING_IN_PLACE = 16 };

typedef enum panel_kind { LEFT_PANEL, RIGHT_PANEL, MASK_PANEL } panel_kind;

typedef struct schedule {
    conv_pass pass;
    int64_t phases, down, across; /* the last two count the tiles of one GEMM */
    int64_t tiles, splits;
    char *panels;    /* a set for each thread */
    conv_sums *sums; /* one for each thread, or for each split of each tile if there are several */
} schedule;

typedef struct tile {
    conv_gemm gemm;
    conv_range rows, columns;
} tile;

static size_t panel_bytes(const conv_pass *pass) {
    return (size_t)(conv_real_size(pass->real) * CONV_PANEL * CONV_PITCH);
}

/* Only dx needs a mask. */
static size_t thread_bytes(const conv_pass *pass) {
    return (pass->result == CONV_RESULT_DX ? MASK_PANEL + 1 : MASK_PANEL) * panel_bytes(pass);
}

static conv_block panel_of(const schedule *plan, unsigned thread, panel_kind kind) {
    return (conv_block){plan->panels + thread * thread_bytes(&plan->pass) + kind * panel_bytes(&plan->pass),
                        plan->pass.real,
                        {CONV_PITCH, 1}};
}

static schedule lay_out(const conv_pass *pass, arena *memory) {
    const conv_gemm first = conv_gemm_of(pass->problem, pass->result, 0, 0);
    schedule plan = {.pass = *pass,
                     .phases = conv_phase_count(pass->problem, pass->result),
                     .down = conv_pieces(conv_index_size(&first.result.rows), CONV_TILE_ROWS),
                     .across = conv_pieces(conv_index_size(&first.result.columns), CONV_PANEL)};
    plan.tiles = plan.down * plan.across * plan.phases * conv_group_count(pass->problem, pass->result);
    plan.splits = conv_count_splits(plan.tiles, conv_depth(&first) / MIN_SPLIT);
    const size_t tasks = (size_t)(plan.tiles * plan.splits),
                 threads = LESSER(parallel_threads(pass->thread_pool), tasks);
    plan.panels = arena_take(memory, threads, thread_bytes(pass));
    plan.sums = ARENA_TAKE(memory, conv_sums, plan.splits > 1 ? tasks : threads);
    return plan;
}

/* Returns false if the tile's phase has no such tile. */
static bool find_tile(const schedule *plan, int64_t index, tile *at) {
    int64_t gemm = index / plan->down / plan->across;
    at->gemm = conv_gemm_of(plan->pass.problem, plan->pass.result, gemm / plan->phases, gemm % plan->phases);
    at->rows = conv_piece(conv_index_size(&at->gemm.result.rows), CONV_TILE_ROWS, index % plan->down);
    at->columns =
        conv_piece(conv_index_size(&at->gemm.result.columns), CONV_PANEL, index / plan->down % plan->across);
    return at->columns.count > 0;
}

static void clear_columns(conv_block panel, int64_t rows, int64_t first, int64_t end) {
    const int64_t size = conv_real_size(panel.dtype);
    for (int64_t row = 0; first < end && row < rows; row++)
        memset((char *)panel.data + (row * CONV_PITCH + first) * size, 0, (size_t)((end - first) * size));
}

/* The panel of a padded matrix must not be transposed. */
static void pack(const conv_pass *pass, const conv_matrix *matrix, conv_range rows, conv_range columns,
                 conv_block panel) {
    if (matrix->padded)
        clear_columns(panel, rows.count, 0, columns.count);
    conv_pack(pass->simd, matrix, rows, columns, panel);
}

/* The mask is the panel of a tensor that has every bit set, so its padding alone is zeros. */
static void pack_mask(const conv_pass *pass, conv_matrix matrix, conv_range rows, conv_range columns,
                      conv_block panel) {
    static const union {
        uint64_t bits;
        float as_f32;
        double as_f64;
    } every_bit = {UINT64_MAX};
    matrix.tensor = (strided){.data = (void *)&every_bit, .dtype = panel.dtype};
    pack(pass, &matrix, rows, columns, panel);
}

/* The left operand is read one element at a time, so it can stay in its tensor, unless its terms lie far
 * apart and so fall into a few sets of the cache. The benchmark row `drawn-conv-small` gains from it. */
static const char *find_left(const conv_pass *pass, const tile *at, conv_range terms, conv_block panel,
                             conv_offsets *offsets) {
    const conv_matrix *left = &at->gemm.left;
    const bool is_transposed = at->gemm.is_transposed;
    const conv_range rows = is_transposed ? at->rows : terms, columns = is_transposed ? terms : at->rows;
    int64_t *of_rows = is_transposed ? offsets->rows : offsets->columns,
            *of_columns = is_transposed ? offsets->columns : offsets->rows;
    const int64_t spacing = conv_lowest_stride(&left->tensor, is_transposed ? &left->columns : &left->rows);
    if (left->tensor.dtype == pass->real && !left->padded && spacing <= MAX_SPACING_IN_PLACE) {
        conv_list_offsets(left, rows, columns, of_rows, of_columns);
        return left->tensor.data;
    }
    pack(pass, left, rows, columns, panel);
    for (int64_t i = 0; i < CONV_PANEL; i++) {
        of_rows[i] = i * CONV_PITCH;
        of_columns[i] = i;
    }
    return panel.data;
}

static void start_sums(const conv_pass *pass, const tile *at, bool has_bias, int64_t width, conv_sums *sums) {
    const strided *bias = &pass->problem->bias;
    for (int64_t row = 0; row < at->rows.count; row++) {
        int64_t filter = at->gemm.result.rows.first + at->rows.first + row;
        double start = has_bias ? load_double(bias->data, bias->dtype, filter * bias->strides[0]) : 0;
        for (int64_t i = 0; i < width; i++)
            sums->at[row][i] = start;
    }
}

static void sum_split(const schedule *plan, const tile *at, int64_t split, unsigned thread, bool is_masked,
                      conv_sums *sums) {
    const conv_pass *pass = &plan->pass;
    const conv_gemm *gemm = &at->gemm;
    const int64_t depth = conv_depth(gemm), steps = conv_pieces(depth, CONV_PANEL),
                  columns = at->columns.count;
    const int64_t width = conv_pieces(columns, CONV_MAX_LANES) * CONV_MAX_LANES;
    const conv_block right = panel_of(plan, thread, RIGHT_PANEL),
                     mask = is_masked ? panel_of(plan, thread, MASK_PANEL) : (conv_block){0};
    start_sums(pass, at, pass->problem->has_bias && split == 0, width, sums);
    clear_columns(right, LESSER(depth, CONV_PANEL), columns, width);
    if (is_masked)
        clear_columns(mask, LESSER(depth, CONV_PANEL), columns, width);
    for (int64_t step = steps * split / plan->splits;
         step < steps * (split + 1) / plan->splits && !op_job_stopped(pass->job); step++) {
        const conv_range terms = conv_piece(depth, CONV_PANEL, step);
        conv_offsets offsets;
        const char *left = find_left(pass, at, terms, panel_of(plan, thread, LEFT_PANEL), &offsets);
        if (gemm->is_transposed)
            pack(pass, &gemm->right, at->columns, terms,
                 (conv_block){right.data, right.dtype, {1, CONV_PITCH}});
        else
            pack(pass, &gemm->right, terms, at->columns, right);
        if (is_masked)
            pack_mask(pass, gemm->right, terms, at->columns, mask);
        pass->simd->multiply(&(conv_panels){pass->real, left, &offsets, right.data, mask.data},
                             at->rows.count, columns, terms.count, sums);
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

static void store_tile(const conv_pass *pass, const tile *at, conv_sums *sums) {
    conv_store(pass->simd, &at->gemm.result, at->rows, at->columns,
               (conv_block){sums->at, KILN_F64, {CONV_SUMS_PITCH, 1}});
}

static void sum_tile(void *context, size_t index, unsigned thread) {
    const schedule *plan = context;
    int64_t task = (int64_t)index;
    tile at;
    if (op_job_stopped(plan->pass.job) || !find_tile(plan, task / plan->splits, &at))
        return;
    conv_sums *sums = &plan->sums[plan->splits > 1 ? task : thread];
    sum_split(plan, &at, task % plan->splits, thread, false, sums);
    /* The zeros around dy are no terms of dx, yet they make NaN of a weight that is not finite. */
    if (plan->pass.result == CONV_RESULT_DX && at.gemm.right.padded && may_hold_nan(sums, &at))
        sum_split(plan, &at, task % plan->splits, thread, true, sums);
    if (plan->splits == 1)
        store_tile(&plan->pass, &at, sums);
}

static void join_splits(const schedule *plan, int64_t index) {
    tile at;
    if (op_job_stopped(plan->pass.job) || !find_tile(plan, index, &at))
        return;
    conv_sums *sums = &plan->sums[index * plan->splits];
    for (int64_t split = 1; split < plan->splits; split++)
        for (int64_t row = 0; row < at.rows.count; row++)
            for (int64_t i = 0; i < at.columns.count; i++)
                sums->at[row][i] += sums[split].at[row][i];
    store_tile(&plan->pass, &at, sums);
}

void conv_sum_gemms(const conv_pass *pass, arena *memory) {
    schedule plan = lay_out(pass, memory);
    if (!memory->base)
        return;
    parallel_for_until_stopped(pass->thread_pool, pass->job, (size_t)(plan.tiles * plan.splits), sum_tile,
                               &plan);
    for (int64_t index = 0; plan.splits > 1 && index < plan.tiles; index++)
        join_splits(&plan, index);
}
