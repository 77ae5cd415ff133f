/* Launches a list of kernels in slices of bounded time. The executor waits for the stream after each slice,
 * and that is when it sees deadlines and cancellations. */
#ifndef KILN_KERNELS_CUDA_STEPS_H
#define KILN_KERNELS_CUDA_STEPS_H

#include "kernels/common/arena.h"
#include "kernels/common/cuda/part.h"
#include "kernels/op.h"

enum { GPU_MAX_STEPS = 18, GPU_STATE_BYTES = 2048 };

/* A step is one kernel with its whole grid. */
typedef struct gpu_step {
    gpu_launcher *launch;
    const void *work;
    uint64_t blocks;
    double cost_us;
} gpu_step;

typedef struct gpu_scheduled_step {
    gpu_step step;
    uint32_t wavefronts;
    double latency_us;
} gpu_scheduled_step;

/* `count` is read again after each wait for the stream, so steps can be added between slices. If the list
 * lies in the pinned scratch, a kernel may raise `count` to take in a step that was stored past the last. */
typedef struct gpu_steps {
    gpu_scheduled_step list[GPU_MAX_STEPS];
    unsigned count;
    unsigned current;    /* the step that the next launch belongs to */
    gpu_part next;       /* where in that step it starts */
    const char *failure; /* a program's launcher may set it, which fails the job */
} gpu_steps;

static inline void gpu_steps_clear(gpu_steps *steps) {
    steps->count = steps->current = 0;
    steps->next = (gpu_part){0};
    steps->failure = NULL;
}

/* Adds a step whose grid runs once for each wavefront. Its cost and its latency are those of them all. */
static inline void gpu_steps_add_wavefronts(gpu_steps *steps, gpu_step step, uint32_t wavefronts,
                                            double latency_us) {
    if (step.blocks > 0)
        steps->list[steps->count++] = (gpu_scheduled_step){step, wavefronts, latency_us};
}

static inline void gpu_steps_add(gpu_steps *steps, gpu_step step) {
    gpu_steps_add_wavefronts(steps, step, 1, 0);
}

static inline bool gpu_steps_all_launched(const gpu_steps *steps) {
    return steps->current == steps->count;
}

/* The one slice of a whole job has no bound. */
void gpu_steps_launch_slice(gpu_steps *steps, bool is_whole, void *stream);

/* A program is the CUDA backend of an operator whose jobs each fill the GPU, and so run one after another.
 * `state` is GPU_STATE_BYTES of pinned scratch, which last until `finish`. `steps` lies there too. */
typedef struct gpu_program {
    /* Lists a job's steps. It is also called just to measure, with an arena that has no base and no tuner. */
    void (*prepare)(void *state, const op_job *job, const op_tuner *tuner, arena *workspace,
                    gpu_steps *steps);

    /* Runs once the last step has ended, unless the job was stopped or is whole. */
    void (*finish)(const void *state, op_job *job, const op_tuner *tuner);
} gpu_program;

/* The backend of an operator that has a gpu_program in programs[BACKEND_CUDA]. */
void gpu_program_measure(op_batch *batch);
void gpu_program_run(op_batch *batch);

#endif
