/* What the descriptors and backends of the convolutions share on the host. */
#ifndef KILN_CONV_CONV_H
#define KILN_CONV_CONV_H

#include "kernels/common/cuda/steps.h"
#include "kernels/conv/problem.h"

enum conv_param {
    CONV_X,
    CONV_W,
    CONV_BIAS,
    CONV_STRIDE,
    CONV_PADDING,
    CONV_DILATION,
    CONV_GROUPS,
    CONV_ALLOW_TF32,
    CONV_ALLOW_CUDNN,
    CONV_WANT_DX, /* these three are conv2d_backward's */
    CONV_WANT_DW,
    CONV_WANT_DB,
    CONV_PARAM_COUNT,
    CONV_DY = CONV_BIAS
};

enum { CONV_OUT_Y, CONV_OUT_DX = 0, CONV_OUT_DW, CONV_OUT_DB };

extern const op conv2d_op, conv2d_backward_op;

/* The job must be planned. The pointers are valid only once it runs. */
conv_problem conv_problem_of(const op_job *job);

void conv_cpu_measure(op_batch *batch);
void conv_cpu_run(op_batch *batch);
extern const gpu_program conv_program;

#endif
