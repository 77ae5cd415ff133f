/* The slicing of a list of launches, and the running of a program's jobs one by one. */
#include "kernels/common/cuda/steps.h"

#include "kernels/common/portable.h"

#define SLICE_US 5000.0

enum { MIN_BLOCKS = 128, MAX_BLOCKS = 1 << 30 }; /* of a launch that covers only a part of its grid */

void gpu_steps_launch_slice(gpu_steps *steps, bool is_whole, void *stream) {
    gpu_part *part = &steps->next;
    part->stream = stream;
    for (double left_us = is_whole ? INFINITY : SLICE_US; left_us > 0 && !gpu_steps_all_launched(steps);) {
        const gpu_scheduled_step *scheduled = &steps->list[steps->current];
        const gpu_step *step = &scheduled->step;
        double block_us = step->cost_us / scheduled->wavefronts / (double)step->blocks;
        uint64_t fitting = (uint64_t)fmin(fmax(left_us / block_us, MIN_BLOCKS), MAX_BLOCKS);
        part->blocks = (uint32_t)LESSER(step->blocks - part->first_block, fitting);
        step->launch(step->work, *part);
        left_us -= block_us * part->blocks + scheduled->latency_us / scheduled->wavefronts;
        part->first_block = (part->first_block + part->blocks) % step->blocks;
        if (part->first_block == 0) {
            part->wavefront = (part->wavefront + 1) % scheduled->wavefronts;
            steps->current += part->wavefront == 0;
        }
    }
}

/* A program's progress, which lives in the pinned scratch from slice to slice. */
typedef struct progress {
    _Alignas(16) char state[GPU_STATE_BYTES];
    gpu_steps steps;
    size_t job;
    bool prepared;
} progress;

void gpu_program_measure(op_batch *batch) {
    const gpu_program *program = batch->jobs[0]->op->programs[BACKEND_CUDA];
    progress scratch;
    for (size_t i = 0; i < batch->count; i++) {
        arena workspace = {0};
        gpu_steps_clear(&scratch.steps);
        program->prepare(scratch.state, batch->jobs[i], NULL, &workspace, &scratch.steps);
        batch->memory[OP_WORKSPACE].wanted = GREATER(batch->memory[OP_WORKSPACE].wanted, workspace.used);
    }
    batch->memory[OP_PINNED_SCRATCH].wanted = sizeof(progress);
}

void gpu_program_run(op_batch *batch) {
    progress *now = batch->memory[OP_PINNED_SCRATCH].data;
    if (batch->slice == 0) {
        now->job = 0;
        now->prepared = false;
    }
    op_job *job = batch->jobs[now->job];
    const gpu_program *program = job->op->programs[BACKEND_CUDA];
    if (!now->prepared) {
        now->prepared = true;
        gpu_steps_clear(&now->steps);
        program->prepare(now->state, job, batch->tuner, &(arena){batch->memory[OP_WORKSPACE].data, 0},
                         &now->steps);
    } else if (gpu_steps_all_launched(&now->steps) || op_job_stopped(job)) {
        if (!op_job_stopped(job))
            program->finish(now->state, job, batch->tuner);
        job->finished = true;
        now->job++;
        now->prepared = false;
        return;
    }
    gpu_steps_launch_slice(&now->steps, op_job_is_whole(job), batch->stream);
    if (now->steps.failure)
        error_set(&job->err, KILN_UNSUPPORTED, "%s", now->steps.failure);
    job->finished = op_job_is_whole(job);
}
