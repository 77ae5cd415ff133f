/* Adds the step that sums the NaN entries of dx again; see conv_redo_trigger. */
#ifndef KILN_CONV_CUDA_REDO_STEP_H
#define KILN_CONV_CUDA_REDO_STEP_H

#include "kernels/common/cuda/steps.h"
#include "kernels/conv/cuda/work.h"

typedef struct conv_redo_step {
    const op_job *job;
    unsigned *flag;
    bool may_be_anywhere; /* the first sum can have made a wrong NaN also away from the edges */
} conv_redo_step;

/* It must be the last step. `self` lies in the pinned scratch. */
conv_redo_trigger conv_reserve_redo(conv_redo_step *self, arena *workspace, gpu_steps *steps);

#endif
