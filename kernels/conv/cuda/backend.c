/* The steps of the convolutions on the GPU, and the choice of their tiles. */
#include "kernels/common/cuda/steps.h"
#include "kernels/conv/conv.h"
#include "kernels/conv/cuda/work.h"

#include <inttypes.h>
#include <stdio.h>

typedef struct tile {
    uint32_t rows, columns;
    const char *name;
} tile;

#define DESCRIBE(rows, columns) {rows, columns, #rows "x" #columns},
static const tile tiles[] = {CONV_TILES(DESCRIBE)};

enum { TILE_COUNT = sizeof tiles / sizeof tiles[0], WIDEST_TILE = 64, BLOCKS_TO_FILL_A_GPU = 800 };

/* A split is short enough for a float32 sum, and long enough to be worth a block, while memory allows. */
enum { LONGEST_SPLIT = 8192, SHORTEST_SPLIT = 128, MOST_PARTIALS = 64 << 20 };

typedef struct pass_state {
    conv_work work;
    op_choice choice;
    char key[OP_TUNING_KEY_BYTES];
    conv_stamp stamps[2];
    uint64_t times_ns[2];
} pass_state;

typedef struct conv_state {
    pass_state passes[2];
    unsigned count;
} conv_state;

_Static_assert(sizeof(conv_state) <= GPU_STATE_BYTES, "fits the mailbox");

static conv_mode mode_of(const conv_problem *problem) {
    kiln_dtype dtype = problem->x.dtype;
    bool alike = problem->w.dtype == dtype && problem->y.dtype == dtype;
    return !alike || dtype == KILN_F64 ? CONV_MIXED : dtype == KILN_F32 ? CONV_SINGLES : CONV_HALVES;
}

/* From the shape alone, since the splits bear on the last bits. */
static void plan_splits(conv_work *work, uint64_t depth, arena *workspace) {
    const conv_problem *problem = &work->problem;
    uint64_t sums = (uint64_t)problem->groups * problem->filters * work->rows;
    uint64_t blocks =
        problem->groups * divide_up(work->rows, WIDEST_TILE) * divide_up(work->columns, WIDEST_TILE);
    uint64_t splits = GREATER(divide_up(BLOCKS_TO_FILL_A_GPU, GREATER(blocks, 1)), depth / LONGEST_SPLIT);
    splits = LESSER(LESSER(splits, depth / SHORTEST_SPLIT), MOST_PARTIALS / GREATER(sums, 1));
    work->split_depth =
        (uint32_t)divide_up(divide_up(GREATER(depth, 1), GREATER(splits, 1)), CONV_SPLIT_GRAIN) *
        CONV_SPLIT_GRAIN;
    work->parts = (uint32_t)divide_up(GREATER(depth, 1), work->split_depth);
    work->partials = ARENA_TAKE(workspace, float, sums * work->parts);
}

static bool phases_are_joined(const conv_work *work) {
    const conv_axis *down = &work->problem.axes[0], *across = &work->problem.axes[1];
    double phases = (double)down->stride * across->stride;
    return work->mode != CONV_MIXED && phases > 1 && phases * work->problem.channels <= CONV_JOINED_COLUMNS &&
           down->dilation == 1 && across->dilation == 1 && down->input > 0 && across->input > 0;
}

static conv_work work_of(const conv_problem *problem, conv_pass pass, arena *workspace) {
    const conv_axis *down = &problem->axes[0], *across = &problem->axes[1];
    uint32_t outputs = problem->images * (uint32_t)down->output * (uint32_t)across->output;
    conv_work work = {
        .problem = *problem, .pass = pass, .rows = outputs, .columns = problem->filters, .parts = 1};
    work.mode = mode_of(problem);
    if (pass == CONV_PASS_DX && phases_are_joined(&work)) {
        work.pass = CONV_PASS_JOINED_DX;
        work.rows = problem->images * (uint32_t)conv_joined_rows(down) * (uint32_t)conv_joined_rows(across);
        work.columns = problem->channels * (uint32_t)(down->stride * across->stride);
    } else if (pass == CONV_PASS_DX) {
        work.rows =
            problem->images * (uint32_t)(divide_up((uint64_t)down->input, (uint64_t)down->stride) *
                                         divide_up((uint64_t)across->input, (uint64_t)across->stride));
        work.columns = problem->channels;
        work.parts = conv_phases(down) * conv_phases(across);
    } else if (pass == CONV_PASS_DW) {
        work.rows = problem->channels * (uint32_t)down->taps * (uint32_t)across->taps + 1;
        plan_splits(&work, outputs, workspace);
    }
    return work;
}

/* Those that are neither mostly empty nor far too narrow. The narrowest that covers the columns comes first.
 */
static size_t list_tiles(const conv_work *work, const tile **fitting) {
    static const tile joined = {CONV_JOINED_ROWS, CONV_JOINED_COLUMNS, "joined"};
    if (work->pass == CONV_PASS_JOINED_DX) {
        *fitting = &joined;
        return 1;
    }
    uint32_t columns = LESSER(GREATER(work->columns, 4), WIDEST_TILE);
    size_t count = 0;
    for (const tile *one = tiles; one < tiles + (work->mode == CONV_MIXED ? 1 : TILE_COUNT); one++) {
        if (work->mode != CONV_MIXED && (one->columns >= 4 * columns || 4 * one->columns < columns))
            continue;
        fitting[count++] = one;
        if (one->columns >= columns && one->columns < fitting[0]->columns) {
            fitting[count - 1] = fitting[0];
            fitting[0] = one;
        }
    }
    return count;
}

static void name_shape(char *key, const conv_work *work) {
    static const char *const passes[] = {[CONV_PASS_Y] = "y", [CONV_PASS_DX] = "dx", [CONV_PASS_DW] = "dw"};
    const conv_problem *problem = &work->problem;
    const conv_axis *down = &problem->axes[0], *across = &problem->axes[1];
    snprintf(key, OP_TUNING_KEY_BYTES,
             "conv2d %s %s x %" PRIu32 "x%" PRIu32 "x%dx%d w %" PRIu32 "x%" PRIu32
             "x%dx%d stride %d,%d padding %d,%d dilation %d,%d",
             passes[work->pass], dtype_name(problem->x.dtype), problem->images,
             problem->groups * problem->channels, down->input, across->input,
             problem->groups * problem->filters, problem->channels, down->taps, across->taps, down->stride,
             across->stride, down->padding, across->padding, down->dilation, across->dilation);
}

static void choose_tile(pass_state *pass, const op_tuner *tuner) {
    const tile *fitting[TILE_COUNT] = {tiles};
    const char *ways[TILE_COUNT + 1] = {0};
    size_t count = list_tiles(&pass->work, fitting);
    for (size_t i = 0; i < count; i++)
        ways[i] = fitting[i]->name;
    pass->choice = (op_choice){0, false};
    bool is_empty = pass->work.problem.images == 0 || pass->work.rows == 0 || pass->work.columns == 0;
    if (tuner && count > 1 && !is_empty) {
        name_shape(pass->key, &pass->work);
        pass->choice = tuner->choose(tuner, pass->key, ways);
    }
    pass->work.tile_rows = fitting[pass->choice.way]->rows;
    pass->work.tile_columns = fitting[pass->choice.way]->columns;
}

static void add_pass(pass_state *pass, const op_tuner *tuner, double cost_us, gpu_steps *steps) {
    static gpu_launcher *const launchers[] = {[CONV_PASS_Y] = conv_launch_by_rows,
                                              [CONV_PASS_DX] = conv_launch_by_rows,
                                              [CONV_PASS_DW] = conv_launch_by_depth,
                                              [CONV_PASS_JOINED_DX] = conv_launch_joined};
    const conv_work *work = &pass->work;
    choose_tile(pass, tuner);
    uint64_t blocks = (uint64_t)work->problem.groups * work->parts * divide_up(work->rows, work->tile_rows) *
                      divide_up(work->columns, work->tile_columns);
    for (int i = 0; i < 2; i++)
        pass->stamps[i].time_ns = &pass->times_ns[i];
    gpu_steps_add(steps, (gpu_step){conv_launch_stamp, &pass->stamps[0], pass->choice.is_trial, 0});
    gpu_steps_add(steps, (gpu_step){launchers[work->pass], work, blocks, cost_us});
    gpu_steps_add(steps, (gpu_step){conv_launch_stamp, &pass->stamps[1], pass->choice.is_trial, 0});
    if (work->pass == CONV_PASS_DW)
        gpu_steps_add(steps, (gpu_step){conv_launch_sum_splits, work,
                                        divide_up((uint64_t)work->problem.groups * work->columns * work->rows,
                                                  CONV_SUMS_PER_BLOCK),
                                        0.1 * cost_us});
}

static void prepare(void *memory, const op_job *job, const op_tuner *tuner, arena *workspace,
                    gpu_steps *steps) {
    conv_state *state = memory;
    conv_problem problem = conv_problem_of(job);
    const bool wanted[] = {[CONV_PASS_Y] = !problem.backward,
                           [CONV_PASS_DX] = problem.wants_dx,
                           [CONV_PASS_DW] = problem.wants_dw};
    state->count = 0;
    for (conv_pass pass = CONV_PASS_Y; pass <= CONV_PASS_DW; pass++) {
        if (!wanted[pass])
            continue;
        pass_state *next = &state->passes[state->count++];
        next->work = work_of(&problem, pass, workspace);
        add_pass(next, tuner, job->cost_us[BACKEND_CUDA] / (problem.wants_dx && problem.wants_dw ? 2 : 1),
                 steps);
    }
}

static void finish(const void *memory, op_job *job, const op_tuner *tuner) {
    (void)job;
    const conv_state *state = memory;
    for (const pass_state *pass = state->passes; pass < state->passes + state->count; pass++)
        if (pass->choice.is_trial)
            tuner->report(tuner, pass->key, pass->choice.way,
                          (double)(pass->times_ns[1] - pass->times_ns[0]) / 1e3);
}

static const gpu_program program = {prepare, finish};

void conv_cuda_measure(op_batch *batch) {
    gpu_program_measure(&program, batch);
}

void conv_cuda_run(op_batch *batch) {
    gpu_program_run(&program, batch);
}
