/* Sums a result of a depthwise layer, whose GEMMs have a single row. A tile of outputs copies the pixels that
 * it reads into a window, with the channels innermost, so that one vector serves several groups. */
#include "kernels/common/parallel.h"
#include "kernels/conv/cpu/pass.h"

#include <stdlib.h>

enum {
    MIN_GROUPS = 4,
    MAX_TAPS = CONV_PANEL / CONV_TAPS_AT_ONCE * CONV_TAPS_AT_ONCE,
    MAX_TILE_WIDTH = 56,
    WINDOW_PIXELS = 1024
};

typedef struct scratch {
    conv_pixel_sums sums[MAX_TAPS];    /* of a row's outputs, or of dw's taps */
    conv_pixel_sums operand[MAX_TAPS]; /* the weights, or a row of dy, as reals */
} scratch;

_Static_assert(MAX_TILE_WIDTH <= MAX_TAPS, "a row of outputs has to fit into the scratch");

/* The first of each pair is for the vertical axis, and the second for the horizontal one. */
typedef struct schedule {
    conv_pass pass;
    int64_t sides[2], tiles[2], window[2]; /* a tile's size, their number in an image, and a window's size */
    int64_t phases, channel_blocks, splits;
    char *windows;      /* one for each thread */
    scratch *scratches; /* one for each thread, or for each task if there are several splits */
} schedule;

typedef struct tile {
    conv_matrix patches;
    conv_range channels, sides[2];
    int64_t image, lines; /* the lines that the window has so far */
    int64_t tap_offsets[MAX_TAPS];
    conv_window window;
} tile;

static const conv_matrix *patches_of(const conv_gemm *gemm) {
    return gemm->is_transposed ? &gemm->left : &gemm->right;
}

/* How far the last tap lies from the first. In dx it lies before it. */
static int64_t reach_of(const conv_matrix *patches, int i) {
    return GREATER(patches->rows.sizes[1 + i] - 1, 0) * patches->rows.steps[i];
}

static int64_t even_side(int64_t total, int64_t most) {
    return conv_pieces(total, conv_pieces(total, most));
}

/* Returns false where a window would hold too many pixels that no tap meets. */
static bool choose_tiles(schedule *plan) {
    const conv_gemm first = conv_gemm_of(plan->pass.problem, plan->pass.result, 0, 0);
    const conv_index outputs = patches_of(&first)->columns;
    const conv_axis *axes = plan->pass.problem->axes;
    const int64_t taps = (int64_t)axes[0].taps * axes[1].taps;
    for (int i = 1; i >= 0; i--) {
        /* No phase of dx reaches further than the kernel's extent over the stride. */
        const int64_t extent =
            (axes[i].taps - INT64_C(1)) * axes[i].dilation / (axes[i].stride / outputs.steps[i]) + 1;
        const int64_t room = i == 1 ? WINDOW_PIXELS / 8 : WINDOW_PIXELS / plan->window[1];
        if (taps > MAX_TAPS || extent > room)
            return false;
        plan->sides[i] =
            even_side(outputs.sizes[1 + i], LESSER((room - extent) / outputs.steps[i] + 1, MAX_TILE_WIDTH));
        plan->tiles[i] = conv_pieces(outputs.sizes[1 + i], plan->sides[i]);
        plan->window[i] = (plan->sides[i] - 1) * outputs.steps[i] + extent;
    }
    return plan->window[0] * plan->window[1] <= 2 * taps * plan->sides[0] * plan->sides[1];
}

static int64_t pixel_bytes(const schedule *plan) {
    return CONV_WINDOW_CHANNELS * conv_real_size(plan->pass.real);
}

static size_t window_bytes(const schedule *plan) {
    return (size_t)(plan->window[0] * plan->window[1] * pixel_bytes(plan));
}

static int64_t tiles_of_a_channel(const schedule *plan) {
    return plan->pass.problem->images * plan->tiles[0] * plan->tiles[1];
}

static conv_range channels_of(const schedule *plan, int64_t block) {
    return conv_piece(plan->pass.problem->groups, CONV_WINDOW_CHANNELS, block);
}

/* Returns false if the phase has no such tile. */
static bool find_tile(const schedule *plan, const conv_gemm *gemm, int64_t index, int64_t block,
                      unsigned thread, tile *at) {
    const conv_matrix *patches = patches_of(gemm);
    const conv_index *taps = &patches->rows, *outputs = &patches->columns;
    at->patches = *patches;
    at->channels = channels_of(plan, block);
    at->image = index / plan->tiles[1] / plan->tiles[0];
    at->sides[0] = conv_piece(outputs->sizes[1], plan->sides[0], index / plan->tiles[1] % plan->tiles[0]);
    at->sides[1] = conv_piece(outputs->sizes[2], plan->sides[1], index % plan->tiles[1]);
    at->lines = 0;
    memset(at->tap_offsets, 0, sizeof at->tap_offsets);
    const int64_t first_tap =
        -LESSER(reach_of(patches, 0), 0) * plan->window[1] - LESSER(reach_of(patches, 1), 0);
    for (int64_t down = 0; down < taps->sizes[1]; down++)
        for (int64_t across = 0; across < taps->sizes[2]; across++)
            at->tap_offsets[down * taps->sizes[2] + across] =
                first_tap + down * taps->steps[0] * plan->window[1] + across * taps->steps[1];
    at->window = (conv_window){plan->pass.real,    plan->windows + thread * window_bytes(plan),
                               at->channels.count, at->sides[1].count,
                               outputs->steps[1],  conv_index_size(taps),
                               at->tap_offsets};
    return at->sides[0].count > 0 && at->sides[1].count > 0;
}

static conv_block channels_by_pixels(void *data, kiln_dtype dtype) {
    return (conv_block){data, dtype, {1, CONV_WINDOW_CHANNELS}};
}

/* Copies the lines that a row of the tile needs just before it is summed, so that they are still in the
 * cache. */
static conv_window window_for(const schedule *plan, tile *at, int64_t row) {
    conv_matrix line = at->patches;
    const int64_t *steps = at->patches.columns.steps, line_bytes = plan->window[1] * pixel_bytes(plan);
    const int64_t width = (at->sides[1].count - 1) * steps[1] + labs(reach_of(&at->patches, 1)) + 1;
    line.rows = conv_plain_index(1, 0, plan->pass.problem->groups);
    line.columns = (conv_index){0, at->image, {1, 1, width}, {1, 1}};
    line.padded = true;
    for (int i = 0; i < 2; i++)
        line.origin[i] += at->sides[i].first * steps[i] + LESSER(reach_of(&at->patches, i), 0);
    for (const int64_t top = line.origin[0]; at->lines <= row * steps[0] + labs(reach_of(&at->patches, 0));
         at->lines++) {
        char *pixels = (char *)at->window.pixels + at->lines * line_bytes;
        line.origin[0] = top + at->lines;
        memset(pixels, 0, (size_t)(width * pixel_bytes(plan)));
        conv_pack(plan->pass.simd, &line, at->channels, (conv_range){0, width},
                  channels_by_pixels(pixels, plan->pass.real));
    }
    conv_window window = at->window;
    window.pixels += row * steps[0] * line_bytes;
    return window;
}

static conv_range outputs_in(const tile *at, int64_t row) {
    const int64_t *sizes = at->patches.columns.sizes;
    return (conv_range){(at->image * sizes[1] + at->sides[0].first + row) * sizes[2] + at->sides[1].first,
                        at->sides[1].count};
}

/* The first group's views reach the other groups too, by indices past their sizes. */
static void convolve_tile(void *context, size_t index, unsigned thread) {
    const schedule *plan = context;
    const conv_pass *pass = &plan->pass;
    const int64_t task = (int64_t)index, tiles = tiles_of_a_channel(plan);
    conv_gemm gemm = conv_gemm_of(pass->problem, pass->result, 0, task % plan->phases);
    tile at;
    if (op_job_stopped(pass->job) ||
        !find_tile(plan, &gemm, task / plan->phases % tiles, task / plan->phases / tiles, thread, &at))
        return;
    scratch *own = &plan->scratches[thread];
    gemm.left.columns.axis = 0;
    memset(own->operand, 0, (size_t)(at.window.taps * pixel_bytes(plan)));
    if (at.window.taps > 0)
        conv_pack(pass->simd, &gemm.left, (conv_range){0, at.window.taps}, at.channels,
                  (conv_block){own->operand, pass->real, {CONV_WINDOW_CHANNELS, 1}});
    _Alignas(64) conv_pixel_sums bias = {0};
    for (int64_t i = 0; pass->problem->has_bias && i < at.channels.count; i++)
        bias[i] = load_double(pass->problem->bias.data, pass->problem->bias.dtype,
                              (at.channels.first + i) * pass->problem->bias.strides[0]);
    for (int64_t row = 0; row < at.sides[0].count; row++) {
        const conv_window window = window_for(plan, &at, row);
        pass->simd->convolve(&window, (const char *)own->operand, bias, own->sums);
        conv_store(pass->simd, &gemm.result, at.channels, outputs_in(&at, row),
                   channels_by_pixels(own->sums, KILN_F64));
    }
}

static void store_taps(const schedule *plan, int64_t block, scratch *from) {
    const conv_matrix dw = conv_gemm_of(plan->pass.problem, CONV_RESULT_DW, 0, 0).result;
    conv_store(plan->pass.simd, &dw, (conv_range){0, conv_index_size(&dw.rows)}, channels_of(plan, block),
               (conv_block){from->sums, KILN_F64, {CONV_WINDOW_CHANNELS, 1}});
}

static void correlate_split(void *context, size_t index, unsigned thread) {
    const schedule *plan = context;
    const conv_pass *pass = &plan->pass;
    const int64_t block = (int64_t)index / plan->splits, split = (int64_t)index % plan->splits,
                  tiles = tiles_of_a_channel(plan);
    const conv_gemm gemm = conv_gemm_of(pass->problem, CONV_RESULT_DW, 0, 0);
    scratch *own = &plan->scratches[plan->splits > 1 ? index : thread];
    memset(own->sums, 0,
           (size_t)(conv_index_size(&gemm.left.rows) + CONV_TAPS_AT_ONCE - 1) / CONV_TAPS_AT_ONCE *
               CONV_TAPS_AT_ONCE * sizeof *own->sums);
    memset(own->operand, 0, (size_t)(plan->sides[1] * pixel_bytes(plan)));
    for (int64_t next = tiles * split / plan->splits;
         next < tiles * (split + 1) / plan->splits && !op_job_stopped(pass->job); next++) {
        tile at;
        find_tile(plan, &gemm, next, block, thread, &at);
        for (int64_t row = 0; row < at.sides[0].count; row++) {
            const conv_window window = window_for(plan, &at, row);
            conv_pack(pass->simd, &gemm.right, at.channels, outputs_in(&at, row),
                      channels_by_pixels(own->operand, pass->real));
            pass->simd->correlate(&window, (const char *)own->operand, own->sums);
        }
    }
    if (plan->splits == 1)
        store_taps(plan, block, own);
}

static void join_splits(const schedule *plan, int64_t block) {
    const conv_axis *axes = plan->pass.problem->axes;
    scratch *first = &plan->scratches[block * plan->splits];
    for (int64_t split = 1; split < plan->splits; split++)
        for (int64_t tap = 0; tap < (int64_t)axes[0].taps * axes[1].taps; tap++)
            for (int i = 0; i < CONV_WINDOW_CHANNELS; i++)
                first->sums[tap][i] += first[split].sums[tap][i];
    store_taps(plan, block, first);
}

static bool has_finite_weights(const conv_pass *pass) {
    const conv_problem *problem = pass->problem;
    const strided *w = &problem->w;
    bool is_finite = true;
    for (int64_t group = 0; group < problem->groups && !op_job_stopped(pass->job); group++)
        for (int64_t down = 0; down < problem->axes[0].taps; down++)
            for (int64_t across = 0; across < problem->axes[1].taps; across++)
                is_finite &=
                    isfinite(load_double(w->data, w->dtype,
                                         strided_offset(w, group, 0, down) + across * w->strides[3])) != 0;
    return is_finite;
}

bool conv_sum_depthwise(const conv_pass *pass, arena *memory) {
    const conv_problem *problem = pass->problem;
    schedule plan = {.pass = *pass,
                     .phases = conv_phase_count(problem, pass->result),
                     .channel_blocks = conv_pieces(problem->groups, CONV_WINDOW_CHANNELS),
                     .splits = 1};
    if (pass->result == CONV_RESULT_DB || problem->channels != 1 || problem->filters != 1 ||
        problem->groups < MIN_GROUPS || !choose_tiles(&plan))
        return false;
    /* The zeros around dy are no terms of dx, yet they would make NaN of a weight that is not finite. */
    if (memory->base && pass->result == CONV_RESULT_DX && !has_finite_weights(pass))
        return false;
    const bool is_dw = pass->result == CONV_RESULT_DW;
    if (is_dw)
        plan.splits = GREATER(LESSER(CONV_SPLIT_TASKS / plan.channel_blocks, tiles_of_a_channel(&plan)), 1);
    const size_t tasks =
        (size_t)(plan.channel_blocks * (is_dw ? plan.splits : plan.phases * tiles_of_a_channel(&plan)));
    const size_t threads = LESSER(parallel_threads(pass->thread_pool), tasks);
    plan.windows = arena_take(memory, threads, window_bytes(&plan));
    plan.scratches = ARENA_TAKE(memory, scratch, plan.splits > 1 ? tasks : threads);
    if (!memory->base)
        return true;
    parallel_for_until_stopped(pass->thread_pool, pass->job, tasks, is_dw ? correlate_split : convolve_tile,
                               &plan);
    for (int64_t block = 0; plan.splits > 1 && block < plan.channel_blocks && !op_job_stopped(pass->job);
         block++)
        join_splits(&plan, block);
    return true;
}
