/* The steps of the convolutions on the GPU, and the choice of their tiles. */
#include "kernels/common/cuda/steps.h"
#include "kernels/conv/conv.h"
#include "kernels/conv/cuda/cudnn_steps.h"
#include "kernels/conv/cuda/plan.h"

#include <inttypes.h>
#include <stdio.h>

typedef struct tile {
    uint32_t rows, columns;
    const char *name;
} tile;

/* Each list ends with a tile that has no name. The names are the tactics that tuning files store. */
#define DESCRIBE(rows, columns) {rows, columns, #rows "x" #columns},
static const tile implicit_gemm_tiles[] = {CONV_IMPLICIT_GEMM_TILES(DESCRIBE){0}};
static const tile double_tiles[] = {CONV_DOUBLE_TILES(DESCRIBE){0}};
static const tile packed_tiles[] = {CONV_PACKED_TILES(DESCRIBE){0}};
static const tile dgrad_small_c_tile = {CONV_STRIPS_PER_BLOCK, CONV_DGRAD_SMALL_C_COLUMNS, "joined"};
static const tile depthwise_pixels_tile = {CONV_DEPTHWISE_PIXEL_ROWS, CONV_DEPTHWISE_COLUMNS, "thin"};
static const tile depthwise_taps_tile = {CONV_DEPTHWISE_TAP_ROWS, CONV_DEPTHWISE_COLUMNS, "thin"};

static const tile depthwise_last_tile = {CONV_DEPTHWISE_LAST_PIXEL_ROWS, 1, "thin"};

typedef struct pass_state {
    conv_work work;
    bool is_profiling;
    conv_profile profile;
} pass_state;

typedef struct conv_state {
    unsigned count; /* of the passes that kiln's own kernels run */
    union {
        pass_state passes[2];
        conv_cudnn_state cudnn;
    };
    conv_packing packing;
    conv_timestamp timestamps[3]; /* pass i runs between timestamps i and i + 1 */
    uint64_t pinned_times_ns[3];
    uint64_t *times_ns; /* those, or for a whole job three in the workspace */
    conv_redo_step redo;
    const op_job *job;
} conv_state;

_Static_assert(sizeof((conv_profile){0}.key) == OP_TUNING_KEY_BYTES, "holds a key");
_Static_assert(sizeof(conv_state) <= GPU_STATE_BYTES, "fits the pinned scratch");

/* Lists the tiles that are neither mostly empty nor far too narrow. The narrowest that covers the columns
 * comes first. */
static size_t list_tiles(const conv_work *work, const tile **fitting) {
    if (work->algorithm == CONV_DEPTHWISE || work->algorithm == CONV_DEPTHWISE_LAST) {
        *fitting = work->pass == CONV_PASS_DW          ? &depthwise_taps_tile
                   : work->algorithm == CONV_DEPTHWISE ? &depthwise_pixels_tile
                                                       : &depthwise_last_tile;
        return 1;
    }
    if (work->algorithm == CONV_DGRAD_SMALL_C || CONV_IS_MIXED(work->mode)) {
        *fitting = work->algorithm == CONV_DGRAD_SMALL_C ? &dgrad_small_c_tile : implicit_gemm_tiles;
        return 1;
    }
    const bool doubles = work->mode == CONV_DOUBLES;
    const tile *list = work->algorithm == CONV_PACKED_GEMM ? packed_tiles
                       : doubles                           ? double_tiles
                                                           : implicit_gemm_tiles;
    const uint32_t min_columns = doubles ? 8 : 4; /* half of the implicit GEMM's narrowest tile */
    uint32_t columns = LESSER(GREATER(work->columns, min_columns), CONV_WIDEST_TILE);
    size_t count = 0;
    for (const tile *one = list; one->name; one++) {
        if (one->columns >= 4 * columns || 4 * one->columns < columns)
            continue;
        fitting[count++] = one;
        if (one->columns >= columns && one->columns < fitting[0]->columns) {
            fitting[count - 1] = fitting[0];
            fitting[0] = one;
        }
    }
    return count;
}

static void name_shape(char *key, const conv_problem *problem, const conv_work *work) {
    static const char *const passes[] = {[CONV_PASS_Y] = "y", [CONV_PASS_DX] = "dx", [CONV_PASS_DW] = "dw"};
    const conv_axis *down = &problem->axes[0], *across = &problem->axes[1];
    snprintf(key, OP_TUNING_KEY_BYTES,
             "conv2d %s %s x %" PRIu32 "x%" PRIu32 "x%dx%d w %" PRIu32 "x%" PRIu32
             "x%dx%d stride %d,%d padding %d,%d dilation %d,%d%s%s",
             passes[work->pass], dtype_name(problem->x.dtype), problem->images,
             problem->groups * problem->channels, down->input, across->input,
             problem->groups * problem->filters, problem->channels, down->taps, across->taps, down->stride,
             across->stride, down->padding, across->padding, down->dilation, across->dilation,
             work->algorithm == CONV_PACKED_GEMM ? " packed" : "", work->mode == CONV_TF32 ? " tf32" : "");
}

static void choose_tile(pass_state *pass, const conv_problem *problem, const op_tuner *tuner) {
    if (pass->work.algorithm == CONV_DEPTHWISE_SLIDING) {
        pass->is_profiling = false;
        pass->work.tile_rows =
            pass->work.pass == CONV_PASS_DW ? (uint32_t)problem->axes[1].taps : CONV_PIXEL_RUNS_PER_BLOCK;
        pass->work.tile_columns = 1;
        return;
    }
    const tile *fitting[OP_MAX_TACTICS] = {implicit_gemm_tiles};
    const char *tactics[OP_MAX_TACTICS + 1] = {0};
    size_t count = list_tiles(&pass->work, fitting);
    for (size_t i = 0; i < count; i++)
        tactics[i] = fitting[i]->name;
    op_choice choice = {0, false};
    bool is_empty = pass->work.problem.images == 0 || pass->work.rows == 0 || pass->work.columns == 0;
    if (tuner && count > 1 && !is_empty) {
        name_shape(pass->profile.key, problem, &pass->work);
        choice = tuner->choose(tuner, pass->profile.key, tactics);
    }
    pass->is_profiling = choice.is_profiling;
    pass->profile.tactic = choice.tactic;
    pass->work.tile_rows = fitting[choice.tactic]->rows;
    pass->work.tile_columns = fitting[choice.tactic]->columns;
}

static gpu_launcher *launcher_of(const conv_work *work) {
    if (work->algorithm == CONV_IMPLICIT_GEMM)
        return work->pass == CONV_PASS_DW ? conv_launch_wgrad : conv_launch_fprop_dgrad;
    if (work->algorithm == CONV_DEPTHWISE)
        return conv_launch_depthwise;
    if (work->algorithm == CONV_DEPTHWISE_LAST)
        return conv_launch_depthwise_last;
    if (work->algorithm == CONV_DEPTHWISE_SLIDING)
        return conv_launch_depthwise_sliding;
    return work->algorithm == CONV_PACKED_GEMM ? conv_launch_packed : conv_launch_dgrad_small_c;
}

static void add_packing(const conv_packing *packing, double cost_us, gpu_steps *steps) {
    uint64_t packs = 0;
    for (uint32_t i = 0; i < packing->count; i++)
        packs += packing->copies[i].count;
    gpu_steps_add(steps,
                  (gpu_step){conv_launch_packing, packing, divide_up(packs, CONV_SIMPLE_THREADS), cost_us});
}

static void add_timestamp(conv_state *state, unsigned index, gpu_steps *steps) {
    state->timestamps[index].time_ns = &state->times_ns[index];
    gpu_steps_add(steps, (gpu_step){conv_launch_timestamp, &state->timestamps[index], 1, 0});
}

static void add_pass(conv_state *state, unsigned index, double cost_us, gpu_steps *steps) {
    const conv_work *work = &state->passes[index].work;
    const bool is_profiling = state->passes[index].is_profiling;
    if (is_profiling && (index == 0 || !state->passes[index - 1].is_profiling))
        add_timestamp(state, index, steps);
    gpu_steps_add(steps, (gpu_step){launcher_of(work), work, conv_block_count(work), cost_us});
    if (is_profiling)
        add_timestamp(state, index + 1, steps);
    if (work->pass == CONV_PASS_DW)
        gpu_steps_add(steps,
                      (gpu_step){conv_launch_sum_splits, work, conv_split_sum_blocks(work), 0.1 * cost_us});
}

static void read_profile(const void *payload, const op_tuner *tuner, error *err) {
    (void)err;
    const conv_profile *profile = payload;
    tuner->report(tuner, profile->key, profile->tactic, (double)profile->elapsed_ns / 1e3);
}

static void launch_profile_reports(const void *memory, gpu_part part) {
    const conv_state *state = memory;
    for (unsigned i = 0; i < state->count; i++)
        if (state->passes[i].is_profiling)
            conv_launch_profile_report(state->job->reports, read_profile, &state->passes[i].profile,
                                       &state->times_ns[i], part.stream);
}

static void prepare_own_kernels(conv_state *state, const op_job *job, const op_tuner *tuner, arena *workspace,
                                gpu_steps *steps) {
    conv_problem problem = conv_problem_of(job);
    const bool is_whole = op_job_is_whole(job);
    state->job = job;
    state->times_ns = is_whole ? ARENA_TAKE(workspace, uint64_t, 3) : state->pinned_times_ns;
    state->redo = (conv_redo_step){.job = job};
    state->packing = (conv_packing){0};
    for (conv_pass pass = CONV_PASS_Y; pass <= CONV_PASS_DW; pass++) {
        if (!conv_wants_pass(&problem, pass))
            continue;
        pass_state *next = &state->passes[state->count++];
        next->work = conv_plan_pass(&problem, pass, workspace, job->low_memory ? NULL : &state->packing);
        choose_tile(next, &problem, tuner);
    }
    double cost_us = job->cost_us[BACKEND_CUDA];
    add_packing(&state->packing, 0.1 * cost_us, steps);
    for (unsigned i = 0; i < state->count; i++)
        add_pass(state, i, cost_us / state->count, steps);
    gpu_steps_add(steps, (gpu_step){launch_profile_reports, state, is_whole, 0});
    if (problem.wants_dx)
        state->passes[0].work.trigger = conv_reserve_redo(&state->redo, workspace, steps);
}

/* Whether the tensors fit cuDNN shows only once the job runs, so the workspace is measured for both ways. */
static void prepare(void *memory, const op_job *job, const op_tuner *tuner, arena *workspace,
                    gpu_steps *steps) {
    conv_state *state = memory;
    arena for_cudnn = *workspace;
    state->count = 0;
    if (conv_prepare_cudnn(&state->cudnn, job, &for_cudnn, steps) && workspace->base)
        return;
    gpu_steps_clear(steps);
    prepare_own_kernels(state, job, tuner, workspace, steps);
    workspace->used = GREATER(workspace->used, for_cudnn.used);
}

static void finish(const void *memory, op_job *job, const op_tuner *tuner) {
    const conv_state *state = memory;
    for (unsigned i = 0; i < state->count; i++) {
        if (!state->passes[i].is_profiling)
            continue;
        conv_profile profile = state->passes[i].profile;
        profile.elapsed_ns = state->times_ns[i + 1] - state->times_ns[i];
        read_profile(&profile, tuner, &job->err);
    }
}

const gpu_program conv_program = {prepare, finish};
