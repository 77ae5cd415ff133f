/* Sums a result of a depthwise layer from windows, since its GEMMs would have a single row. A task has a run
 * of channels, and one tile, or for dw one split of the tiles. The benchmark row `drawn-depthwise-small`
 * gains from it. */
#include "kernels/common/parallel.h"
#include "kernels/conv/cpu/window.h"

typedef struct schedule {
    conv_pass pass;
    conv_tiling tiling;
    int64_t taps, phases, tiles, splits;
    size_t scratch_pixels;    /* enough for the taps, or for a row of outputs */
    char *windows, *operands; /* one of each for each thread. The second holds the weights, or a row of dy. */
    conv_pixel_sums *sums;    /* one scratch for each thread, or for each task if there are several splits */
} schedule;

static size_t window_bytes(const schedule *plan) {
    return (size_t)(plan->tiling.window[0] * plan->tiling.window[1] * conv_pixel_bytes(&plan->pass));
}

static size_t operand_bytes(const schedule *plan) {
    return plan->scratch_pixels * (size_t)conv_pixel_bytes(&plan->pass);
}

static conv_range channels_of(const schedule *plan, int64_t run) {
    return conv_piece(plan->pass.problem->groups, CONV_WINDOW_CHANNELS, run);
}

/* One group's GEMM, with each index that has its single channel or filter widened to all the groups. */
static conv_gemm gemm_of_all_groups(const conv_pass *pass, int64_t phase) {
    conv_gemm gemm = conv_gemm_of(pass->problem, pass->result, 0, phase);
    const bool is_dw = pass->result == CONV_RESULT_DW;
    (is_dw ? &gemm.result : &gemm.left)->columns = conv_plain_index(0, 0, pass->problem->groups);
    (is_dw ? &gemm.right : &gemm.result)->rows = conv_plain_index(1, 0, pass->problem->groups);
    return gemm;
}

/* `copy` packs w or stores dw. The array has a pixel for each tap. */
static void copy_taps(const conv_pass *pass, conv_transfer *copy, const conv_matrix *matrix,
                      conv_range channels, void *array, kiln_dtype dtype) {
    const int64_t taps = conv_index_size(&matrix->rows);
    for (int64_t i = 0; i < conv_pieces(taps, CONV_PANEL); i++)
        copy(pass->simd, matrix, conv_piece(taps, CONV_PANEL, i), channels,
             (conv_block){(char *)array + i * CONV_PANEL * CONV_WINDOW_CHANNELS * conv_real_size(dtype),
                          dtype,
                          {CONV_WINDOW_CHANNELS, 1}});
}

static void convolve_tile(void *context, size_t index, unsigned thread) {
    const schedule *plan = context;
    const conv_pass *pass = &plan->pass;
    const int64_t task = (int64_t)index / plan->phases;
    const conv_gemm gemm = gemm_of_all_groups(pass, (int64_t)index % plan->phases);
    const conv_range channels = channels_of(plan, task / plan->tiles);
    conv_tile at;
    if (op_job_stopped(pass->job) || !conv_find_tile(pass, &plan->tiling, &gemm, task % plan->tiles, channels,
                                                     plan->windows + thread * window_bytes(plan), &at))
        return;
    char *weights = memset(plan->operands + thread * operand_bytes(plan), 0,
                           (size_t)(at.window.taps * conv_pixel_bytes(pass)));
    copy_taps(pass, conv_pack, &gemm.left, channels, weights, pass->real);
    const strided *given = &pass->problem->bias;
    _Alignas(64) conv_pixel_sums bias = {0};
    for (int64_t i = 0; pass->problem->has_bias && i < channels.count; i++)
        bias[i] = load_double(given->data, given->dtype, (channels.first + i) * given->strides[0]);
    conv_pixel_sums *sums = plan->sums + thread * plan->scratch_pixels;
    for (int64_t row = 0; row < at.sides[0].count; row++) {
        const conv_window window = conv_window_for(pass, &at, row);
        pass->simd->convolve(&window, weights, bias, sums);
        conv_store(pass->simd, &gemm.result, channels, conv_outputs_in(&at, row),
                   conv_pixels(sums, KILN_F64));
    }
}

static void store_dw(const schedule *plan, int64_t run, conv_pixel_sums *sums) {
    const conv_matrix dw = gemm_of_all_groups(&plan->pass, 0).result;
    copy_taps(&plan->pass, conv_store, &dw, channels_of(plan, run), sums, KILN_F64);
}

static void correlate_split(void *context, size_t index, unsigned thread) {
    const schedule *plan = context;
    const conv_pass *pass = &plan->pass;
    const int64_t run = (int64_t)index / plan->splits, split = (int64_t)index % plan->splits;
    const conv_gemm gemm = gemm_of_all_groups(pass, 0);
    conv_pixel_sums *sums = plan->sums + (plan->splits > 1 ? index : thread) * plan->scratch_pixels;
    memset(sums, 0, (size_t)conv_padded_taps(plan->taps) * sizeof *sums);
    char *dy = memset(plan->operands + thread * operand_bytes(plan), 0,
                      (size_t)(plan->tiling.sides[1] * conv_pixel_bytes(pass)));
    for (int64_t next = plan->tiles * split / plan->splits;
         next < plan->tiles * (split + 1) / plan->splits && !op_job_stopped(pass->job); next++) {
        conv_tile at;
        conv_find_tile(pass, &plan->tiling, &gemm, next, channels_of(plan, run),
                       plan->windows + thread * window_bytes(plan), &at);
        for (int64_t row = 0; row < at.sides[0].count; row++) {
            const conv_window window = conv_window_for(pass, &at, row);
            conv_pack(pass->simd, &gemm.right, at.channels, conv_outputs_in(&at, row),
                      conv_pixels(dy, pass->real));
            pass->simd->correlate(&window, dy, sums);
        }
    }
    if (plan->splits == 1)
        store_dw(plan, run, sums);
}

static void join_splits(const schedule *plan, int64_t run) {
    const int64_t pixels = (int64_t)plan->scratch_pixels;
    conv_pixel_sums *sums = plan->sums + run * plan->splits * pixels;
    for (int64_t split = 1; split < plan->splits; split++)
        for (int64_t tap = 0; tap < plan->taps; tap++)
            for (int i = 0; i < CONV_WINDOW_CHANNELS; i++)
                sums[tap][i] += sums[split * pixels + tap][i];
    store_dw(plan, run, sums);
}

static bool has_finite_weights(const conv_pass *pass) {
    const conv_problem *problem = pass->problem;
    const strided *w = &problem->w;
    for (int64_t group = 0; group < problem->groups && !op_job_stopped(pass->job); group++)
        for (int64_t down = 0; down < problem->axes[0].taps; down++)
            for (int64_t across = 0; across < problem->axes[1].taps; across++)
                if (!isfinite(load_double(w->data, w->dtype,
                                          strided_offset(w, group, 0, down) + across * w->strides[3])))
                    return false;
    return true;
}

bool conv_sum_depthwise(const conv_pass *pass, arena *memory) {
    const conv_problem *problem = pass->problem;
    schedule plan = {.pass = *pass,
                     .taps = (int64_t)problem->axes[0].taps * problem->axes[1].taps,
                     .phases = conv_phase_count(problem, pass->result)};
    /* The zeros around dy are no terms of dx, yet they would make NaN of a weight that is not finite. */
    if (!conv_choose_tiling(pass, &plan.tiling) ||
        (memory->base && pass->result == CONV_RESULT_DX && !has_finite_weights(pass)))
        return false;
    const bool is_dw = pass->result == CONV_RESULT_DW;
    const int64_t runs = conv_pieces(problem->groups, CONV_WINDOW_CHANNELS);
    plan.tiles = problem->images * plan.tiling.counts[0] * plan.tiling.counts[1];
    plan.splits = is_dw ? conv_count_splits(runs, plan.tiles) : 1;
    plan.scratch_pixels = (size_t)GREATER(conv_padded_taps(plan.taps), plan.tiling.sides[1]);
    const size_t tasks = (size_t)(runs * (is_dw ? plan.splits : plan.phases * plan.tiles));
    const size_t threads = LESSER(parallel_threads(pass->thread_pool), tasks);
    plan.windows = arena_take(memory, threads, window_bytes(&plan));
    plan.operands = arena_take(memory, threads, operand_bytes(&plan));
    plan.sums =
        ARENA_TAKE(memory, conv_pixel_sums, (plan.splits > 1 ? tasks : threads) * plan.scratch_pixels);
    if (!memory->base)
        return true;
    parallel_for_until_stopped(pass->thread_pool, pass->job, tasks, is_dw ? correlate_split : convolve_tile,
                               &plan);
    for (int64_t run = 0; plan.splits > 1 && run < runs && !op_job_stopped(pass->job); run++)
        join_splits(&plan, run);
    return true;
}
