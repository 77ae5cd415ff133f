#include "kernels/common/cuda/steps.h"

#include "kernels/common/portable.h"

/* Lives in the pinned scratch from slice to slice. */
typedef struct progress {
    _Alignas(16) char state[GPU_STATE_BYTES];
    gpu_steps steps;
    size_t job;
    bool prepared;
    unsigned step;
    uint64_t first_block;
} progress;

void gpu_program_measure(const gpu_program *program, op_batch *batch) {
    progress scratch;
    for (size_t i = 0; i < batch->count; i++) {
        arena workspace = {0};
        scratch.steps.count = 0;
        program->prepare(scratch.state, batch->jobs[i], NULL, &workspace, &scratch.steps);
        batch->memory[OP_WORKSPACE].wanted = GREATER(batch->memory[OP_WORKSPACE].wanted, workspace.used);
    }
    batch->memory[OP_PINNED_SCRATCH].wanted = sizeof(progress);
}

static void launch_slice(progress *now, void *stream) {
    for (double room_us = GPU_SLICE_US; room_us > 0 && now->step < now->steps.count;) {
        const gpu_step *step = &now->steps.list[now->step];
        double block_us = step->cost_us / (double)step->blocks;
        gpu_part part = {now->first_block,
                         gpu_blocks_within(step->blocks - now->first_block, block_us, room_us), stream};
        step->launch(step->work, part);
        room_us -= block_us * part.blocks;
        now->first_block = (now->first_block + part.blocks) % step->blocks;
        now->step += now->first_block == 0;
    }
}

void gpu_program_run(const gpu_program *program, op_batch *batch) {
    progress *now = batch->memory[OP_PINNED_SCRATCH].data;
    if (batch->slice == 0) {
        now->job = 0;
        now->prepared = false;
    }
    op_job *job = batch->jobs[now->job];
    if (!now->prepared) {
        now->prepared = true;
        now->steps.count = now->step = 0;
        now->first_block = 0;
        program->prepare(now->state, job, batch->tuner, &(arena){batch->memory[OP_WORKSPACE].data, 0},
                         &now->steps);
    } else if (now->step == now->steps.count || op_job_stopped(job)) {
        if (!op_job_stopped(job))
            program->finish(now->state, job, batch->tuner);
        job->finished = true;
        now->job++;
        now->prepared = false;
        return;
    }
    launch_slice(now, batch->stream);
}
