#include "kernels/loss/cuda/backend.h"

#include "kernels/common/cuda/part.h"
#include "kernels/loss/cuda/lay_out.h"

/* A narrower chunk takes less time for a step, and more waves. */
enum { QUICK_CHUNK = 128, LONE_CHUNK_STEPS = 4096 };

/* Up to here, every block checking all of a job's lists is quicker than launching the stage that does. */
enum { MAX_ENTRIES_CHECKED_AHEAD = 8192, MAX_ITEMS_AHEAD = 128 };

/* Lives in the pinned scratch from slice to slice. */
typedef struct progress {
    loss_launch next; /* where the next launch starts */
    uint64_t blocks[LOSS_MAX_STAGES];
    uint32_t waves;
    double cost_us, latency_us;
    bool is_posted;
    bool some_job_lacks_shortcut;
    uint32_t after_shortcuts; /* the stage that follows the last shortcut of any job */
    bool awaits_shortcut;     /* the rest is needed only if the last slice has left items open */
} progress;

uint64_t loss_one_block(const loss_work *work) {
    (void)work;
    return 1;
}

uint64_t loss_row_blocks(const loss_work *work) {
    return divide_up((uint64_t)work->problem.frames * work->problem.rows, work->tiling.rows);
}

uint64_t loss_sweep_blocks(const loss_work *work) {
    return (uint64_t)work->directions * work->chunks;
}

/* Chunks of one width serve the whole batch. No result depends on that width. */
static void choose_chunks(loss_launch *all, const op_batch *batch, loss_kind kind) {
    uint32_t lanes = 1;
    for (size_t i = 0; i < batch->count; i++) {
        loss_problem problem = loss_problem_of(batch->jobs[i], kind);
        lanes = GREATER(lanes, loss_lanes_of(&problem));
    }
    uint64_t chunks = lanes > LOSS_WIDEST_CHUNK ? divide_up(lanes, QUICK_CHUNK) : 1;
    all->chunk_lanes = (uint32_t)divide_up(divide_up(lanes, chunks), 32) * 32;
    all->wave_steps = chunks > 1 ? LOSS_EDGE_STEPS : LONE_CHUNK_STEPS;
}

static void count_blocks(progress *state, loss_work *work, const loss_program *program) {
    bool has_shortcut = false;
    for (uint32_t stage = 0; stage < LOSS_MAX_STAGES && program->stages[stage].launch; stage++) {
        work->first_block[stage] = state->blocks[stage];
        work->blocks_per_item[stage] = program->stages[stage].blocks_per_item(work);
        state->blocks[stage] += work->problem.items * work->blocks_per_item[stage];
        if (program->stages[stage].pace == LOSS_SHORTCUT && work->blocks_per_item[stage] > 0) {
            has_shortcut = true;
            state->after_shortcuts = GREATER(state->after_shortcuts, stage + 1);
        }
    }
    state->some_job_lacks_shortcut |= !has_shortcut;
    uint64_t waves = divide_up(GREATER(work->steps, 1), state->next.wave_steps) + work->chunks - 1;
    state->waves = GREATER(state->waves, (uint32_t)waves);
}

/* Across PCIe, the reads of all the items' blocks add up. */
static uint64_t entries_to_check(const op_job *job, enum loss_param list, uint64_t items) {
    const op_arg *given = &job->args[list];
    return given->present ? (uint64_t)layout_elements(&given->tensor.layout) * (given->on_gpu ? 1 : items)
                          : 0;
}

static bool may_run_ahead(const op_job *job, uint64_t items) {
    return items > 0 && items <= MAX_ITEMS_AHEAD &&
           entries_to_check(job, LOSS_LABELS, items) <= MAX_ENTRIES_CHECKED_AHEAD &&
           entries_to_check(job, LOSS_INPUT_LENGTHS, items) <= MAX_ENTRIES_CHECKED_AHEAD &&
           entries_to_check(job, LOSS_LABEL_LENGTHS, items) <= MAX_ENTRIES_CHECKED_AHEAD;
}

/* Only measures, where the arenas have no base. */
static progress lay_out_batch(const op_batch *batch, const loss_program *program, arena *pinned_scratch,
                              arena *workspace) {
    ARENA_TAKE(pinned_scratch, progress, 1);
    loss_work *posted = ARENA_TAKE(pinned_scratch, loss_work, batch->count);
    progress state = {.next = {.posted = posted,
                               .works = ARENA_TAKE(workspace, loss_work, batch->count),
                               .work_count = (uint32_t)batch->count,
                               .stream = batch->stream}};
    loss_fault *verdicts = ARENA_TAKE(pinned_scratch, loss_fault, batch->count);
    state.next.has_open_items = ARENA_TAKE(pinned_scratch, bool, 1);
    choose_chunks(&state.next, batch, program->kind);
    for (size_t i = 0; i < batch->count; i++) {
        const op_job *job = batch->jobs[i];
        loss_work work = {.problem = loss_problem_of(job, program->kind), .tries_shortcut = !job->low_memory};
        loss_lay_out(&work, state.next.chunk_lanes, workspace);
        if (!pinned_scratch->base)
            continue;
        work.is_small = program->is_small && program->is_small(&work);
        work.runs_ahead = work.is_small && batch->count == 1 && may_run_ahead(job, work.problem.items);
        work.tries_shortcut &= !work.is_small;
        count_blocks(&state, &work, program);
        state.next.dtype = work.problem.dtype;
        state.cost_us += job->cost_us[BACKEND_CUDA];
        state.latency_us = fmax(state.latency_us, job->latency_us[BACKEND_CUDA]);
        work.verdict = &verdicts[i];
        work.verdict->kind = LOSS_SOUND;
        posted[i] = work;
    }
    return state;
}

void loss_cuda_measure(op_batch *batch, const loss_program *program) {
    arena pinned_scratch = {0}, workspace = {0};
    lay_out_batch(batch, program, &pinned_scratch, &workspace);
    batch->memory[OP_PINNED_SCRATCH].wanted = pinned_scratch.used;
    batch->memory[OP_WORKSPACE].wanted = workspace.used;
}

static bool has_stages_left(const progress *state, const loss_program *program) {
    return state->next.stage < LOSS_MAX_STAGES && program->stages[state->next.stage].launch;
}

/* Launches as much of the current stage as fits in `room_us`, and returns its estimated time. */
static double launch_next(progress *state, const loss_stage *stage, double room_us) {
    loss_launch *next = &state->next;
    uint64_t blocks = state->blocks[next->stage];
    uint32_t waves = stage->pace == LOSS_IN_WAVES ? state->waves : 1;
    double spent_us = 0;
    if (blocks > 0) {
        double block_us = stage->share * state->cost_us / waves / (double)blocks;
        next->blocks = gpu_blocks_within(blocks - next->first_block, block_us, room_us);
        stage->launch(next);
        next->first_block += next->blocks;
        spent_us = block_us * next->blocks + (stage->pace == LOSS_IN_WAVES ? state->latency_us / waves : 0);
    }
    if (next->first_block == blocks) {
        next->first_block = 0;
        next->wave = next->wave + 1 < waves ? next->wave + 1 : 0;
        state->awaits_shortcut = next->stage + 1 == state->after_shortcuts && !state->some_job_lacks_shortcut;
        next->stage += next->wave == 0;
    }
    return spent_us;
}

static bool any_is_wanted(const progress *state, const op_batch *batch) {
    for (size_t i = 0; i < batch->count; i++)
        if (!op_job_stopped(batch->jobs[i]) && state->next.posted[i].verdict->kind == LOSS_SOUND)
            return true;
    return false;
}

/* All at once, since the jobs share every launch. */
static void finish_jobs(const progress *state, const op_batch *batch) {
    for (size_t i = 0; i < batch->count; i++) {
        const loss_work *work = &state->next.posted[i];
        if (work->verdict->kind != LOSS_SOUND)
            loss_refuse(batch->jobs[i], &work->problem, work->verdict);
        batch->jobs[i]->finished = true;
    }
}

/* One launch, where the stages in turn would take three. */
static void run_ahead(progress *state, const loss_program *program) {
    loss_launch all = state->next;
    while (program->stages[all.stage].pace != LOSS_SHORTCUT)
        all.stage++;
    all.blocks = all.posted->problem.items;
    program->stages[all.stage].launch(&all);
    state->awaits_shortcut = true;
}

static void launch_slice(progress *state, const loss_program *program) {
    if (!state->is_posted)
        loss_launch_post(&state->next);
    state->is_posted = true;
    state->awaits_shortcut = false;
    for (double room_us = GPU_SLICE_US;
         room_us > 0 && has_stages_left(state, program) && !state->awaits_shortcut;)
        room_us -= launch_next(state, &program->stages[state->next.stage], room_us);
}

void loss_cuda_run(op_batch *batch, const loss_program *program) {
    progress *state = batch->memory[OP_PINNED_SCRATCH].data;
    if (batch->slice == 0) {
        *state = lay_out_batch(batch, program, &(arena){(char *)state, 0},
                               &(arena){batch->memory[OP_WORKSPACE].data, 0});
        *state->next.has_open_items = false;
        (state->next.posted->runs_ahead ? run_ahead : launch_slice)(state, program);
    } else if (!has_stages_left(state, program) || !any_is_wanted(state, batch) ||
               (state->awaits_shortcut && !*state->next.has_open_items)) {
        finish_jobs(state, batch);
    } else {
        launch_slice(state, program);
    }
}
