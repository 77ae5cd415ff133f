/* The host side of an operator whose jobs each fill the GPU: they run one after another, each as a list of
 * launches that is cut into slices. */
#ifndef KILN_KERNELS_CUDA_STEPS_H
#define KILN_KERNELS_CUDA_STEPS_H

#include "kernels/common/arena.h"
#include "kernels/common/cuda/part.h"
#include "kernels/op.h"

enum { GPU_MAX_STEPS = 8, GPU_STATE_BYTES = 2048 };

typedef struct gpu_step {
    gpu_launcher *launch;
    const void *work;
    uint64_t blocks;
    double cost_us;
} gpu_step;

typedef struct gpu_steps {
    gpu_step list[GPU_MAX_STEPS];
    unsigned count;
} gpu_steps;

/* `state` is GPU_STATE_BYTES that the GPU reaches too, and lasts until `finish`. `steps` lies there as well,
 * and is counted again after each wait, so a kernel may raise `count` to take in a step that `prepare` left
 * past the last. */
typedef struct gpu_program {
    /* Also called only to measure, with an arena that has no base and with no tuner. */
    void (*prepare)(void *state, const op_job *job, const op_tuner *tuner, arena *workspace,
                    gpu_steps *steps);

    /* After the last step has ended, unless the job was stopped. */
    void (*finish)(const void *state, op_job *job, const op_tuner *tuner);
} gpu_program;

static inline void gpu_steps_add(gpu_steps *steps, gpu_step step) {
    if (step.blocks > 0)
        steps->list[steps->count++] = step;
}

void gpu_program_measure(const gpu_program *program, op_batch *batch);
void gpu_program_run(const gpu_program *program, op_batch *batch);

#endif
