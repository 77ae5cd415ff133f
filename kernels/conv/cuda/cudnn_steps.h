/* The steps of a job whose passes cuDNN runs. */
#ifndef KILN_CONV_CUDA_CUDNN_STEPS_H
#define KILN_CONV_CUDA_CUDNN_STEPS_H

#include "kernels/conv/cuda/redo_step.h"

typedef struct conv_cudnn_state {
    conv_problem problem;
    gpu_steps *steps;
    void *workspace;
    conv_work db;
    conv_search search;
    conv_redo_step redo;
} conv_cudnn_state;

/* Takes and adds nothing, and returns false, unless cuDNN can run every pass of the job. */
bool conv_prepare_cudnn(conv_cudnn_state *state, const op_job *job, arena *workspace, gpu_steps *steps);

#endif
