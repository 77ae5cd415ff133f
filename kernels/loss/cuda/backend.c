#include "kernels/loss/cuda/backend.h"

#include "kernels/common/cuda/steps.h"
#include "kernels/loss/cuda/lay_out.h"

/* A narrower chunk takes less time for a step, and more waves. */
enum { QUICK_CHUNK = 128, LONE_CHUNK_STEPS = 4096 };

/* Up to here, every block checking all of a job's lists is quicker than launching the stage that does. */
enum { MAX_ENTRIES_CHECKED_AHEAD = 8192, MAX_ITEMS_AHEAD = 128 };

typedef struct batch_plan {
    loss_launch common; /* the fields that all launches share */
    uint64_t blocks[LOSS_MAX_STAGES];
    uint32_t waves;
    double cost_us, latency_us;
    bool some_job_lacks_shortcut;
    uint32_t after_shortcuts; /* the stage that follows the last fast path of any job */
} batch_plan;

typedef struct stage_call {
    const loss_launch *common;
    void (*launch)(const loss_launch *part);
    uint32_t stage;
} stage_call;

/* A batch's progress, which lives in the pinned scratch from slice to slice. */
typedef struct progress {
    batch_plan plan;
    uint32_t stages_added;
    gpu_steps steps;
    stage_call calls[GPU_MAX_STEPS]; /* the work of each step */
} progress;

_Static_assert((int)LOSS_MAX_STAGES + 2 <= (int)GPU_MAX_STEPS,
               "the single launch and the upload are steps too");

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

static void count_blocks(batch_plan *plan, loss_work *work, const loss_program *program) {
    bool has_shortcut = false;
    for (uint32_t stage = 0; stage < LOSS_MAX_STAGES && program->stages[stage].launch; stage++) {
        work->first_block[stage] = plan->blocks[stage];
        work->blocks_per_item[stage] = program->stages[stage].blocks_per_item(work);
        plan->blocks[stage] += work->problem.items * work->blocks_per_item[stage];
        if (program->stages[stage].pace == LOSS_SHORTCUT && work->blocks_per_item[stage] > 0) {
            has_shortcut = true;
            plan->after_shortcuts = GREATER(plan->after_shortcuts, stage + 1);
        }
    }
    plan->some_job_lacks_shortcut |= !has_shortcut;
    uint64_t waves = divide_up(GREATER(work->steps, 1), plan->common.wave_steps) + work->chunks - 1;
    plan->waves = GREATER(plan->waves, (uint32_t)waves);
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
static batch_plan lay_out_batch(const op_batch *batch, const loss_program *program, arena *pinned_scratch,
                                arena *workspace) {
    ARENA_TAKE(pinned_scratch, progress, 1);
    loss_work *posted = ARENA_TAKE(pinned_scratch, loss_work, batch->count);
    batch_plan plan = {.common = {.posted = posted,
                                  .works = ARENA_TAKE(workspace, loss_work, batch->count),
                                  .work_count = (uint32_t)batch->count}};
    loss_fault *verdicts = ARENA_TAKE(pinned_scratch, loss_fault, batch->count);
    plan.common.has_open_items = ARENA_TAKE(pinned_scratch, bool, 1);
    choose_chunks(&plan.common, batch, program->kind);
    for (size_t i = 0; i < batch->count; i++) {
        const op_job *job = batch->jobs[i];
        loss_work work = {.problem = loss_problem_of(job, program->kind), .tries_shortcut = !job->low_memory};
        loss_lay_out(&work, plan.common.chunk_lanes, workspace);
        if (!pinned_scratch->base)
            continue;
        work.is_small = program->is_small && program->is_small(&work);
        work.runs_ahead = work.is_small && batch->count == 1 && may_run_ahead(job, work.problem.items);
        work.tries_shortcut &= !work.is_small;
        count_blocks(&plan, &work, program);
        plan.common.dtype = work.problem.dtype;
        plan.cost_us += job->cost_us[BACKEND_CUDA];
        plan.latency_us = fmax(plan.latency_us, job->latency_us[BACKEND_CUDA]);
        work.verdict = &verdicts[i];
        work.verdict->kind = LOSS_SOUND;
        posted[i] = work;
    }
    return plan;
}

void loss_cuda_measure(op_batch *batch, const loss_program *program) {
    arena pinned_scratch = {0}, workspace = {0};
    lay_out_batch(batch, program, &pinned_scratch, &workspace);
    batch->memory[OP_PINNED_SCRATCH].wanted = pinned_scratch.used;
    batch->memory[OP_WORKSPACE].wanted = workspace.used;
}

static void launch_stage(const void *work, gpu_part part) {
    const stage_call *call = work;
    loss_launch launch = *call->common;
    launch.stage = call->stage;
    launch.first_block = part.first_block;
    launch.blocks = part.blocks;
    launch.wave = part.wavefront;
    launch.stream = part.stream;
    call->launch(&launch);
}

static void add_step(progress *state, const loss_stage *stage, uint32_t index, uint64_t blocks) {
    const batch_plan *plan = &state->plan;
    const bool in_waves = stage->pace == LOSS_IN_WAVES;
    stage_call *call = &state->calls[state->steps.count];
    *call = (stage_call){&plan->common, stage->launch, index};
    gpu_steps_add_wavefronts(&state->steps,
                             (gpu_step){launch_stage, call, blocks, stage->share * plan->cost_us},
                             in_waves ? plan->waves : 1, in_waves ? plan->latency_us : 0);
}

/* Adds the stages before `end` that have no step yet. The upload comes before the first. */
static void add_stages(progress *state, const loss_program *program, uint32_t end) {
    if (state->stages_added == 0)
        add_step(state, &(loss_stage){.launch = loss_launch_post}, 0, 1);
    for (uint32_t index = state->stages_added; index < end && program->stages[index].launch; index++)
        add_step(state, &program->stages[index], index, state->plan.blocks[index]);
    state->stages_added = end;
}

/* Where every job has a fast path, the stages after it are left out until an item turns out to need them. */
static void add_first_steps(progress *state, const loss_program *program) {
    const batch_plan *plan = &state->plan;
    gpu_steps_clear(&state->steps);
    state->stages_added = 0;
    if (!plan->common.posted->runs_ahead) {
        add_stages(state, program, plan->some_job_lacks_shortcut ? LOSS_MAX_STAGES : plan->after_shortcuts);
        return;
    }
    uint32_t fused = 0;
    while (program->stages[fused].pace != LOSS_SHORTCUT)
        fused++;
    add_step(state, &program->stages[fused], fused, plan->common.posted->problem.items);
}

static bool any_is_wanted(const progress *state, const op_batch *batch) {
    for (size_t i = 0; i < batch->count; i++)
        if (!op_job_stopped(batch->jobs[i]) && state->plan.common.posted[i].verdict->kind == LOSS_SOUND)
            return true;
    return false;
}

/* All at once, since the jobs share every launch. */
static void finish_jobs(const progress *state, const op_batch *batch) {
    for (size_t i = 0; i < batch->count; i++) {
        const loss_work *work = &state->plan.common.posted[i];
        if (work->verdict->kind != LOSS_SOUND)
            loss_refuse(batch->jobs[i], &work->problem, work->verdict);
        batch->jobs[i]->finished = true;
    }
}

void loss_cuda_run(op_batch *batch, const loss_program *program) {
    progress *state = batch->memory[OP_PINNED_SCRATCH].data;
    if (batch->slice == 0) {
        state->plan = lay_out_batch(batch, program, &(arena){(char *)state, 0},
                                    &(arena){batch->memory[OP_WORKSPACE].data, 0});
        *state->plan.common.has_open_items = false;
        add_first_steps(state, program);
    } else {
        if (gpu_steps_all_launched(&state->steps) && *state->plan.common.has_open_items)
            add_stages(state, program, LOSS_MAX_STAGES);
        if (gpu_steps_all_launched(&state->steps) || !any_is_wanted(state, batch)) {
            finish_jobs(state, batch);
            return;
        }
    }
    gpu_steps_launch_slice(&state->steps, batch->stream);
}
