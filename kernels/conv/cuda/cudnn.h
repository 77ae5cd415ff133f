/* Gives the wide layers that tensor cores multiply to cuDNN, where it is installed. The benchmark rows
 * `peer-conv-*` gain from it. */
#ifndef KILN_CONV_CUDA_CUDNN_H
#define KILN_CONV_CUDA_CUDNN_H

#include "kernels/conv/cuda/work.h"

/* Whether cuDNN has a plan for the pass, and raises `workspace_bytes` to what that needs. It depends only on
 * shapes, types and the inputs' strides. */
bool conv_cudnn_has_plan(const conv_problem *problem, conv_pass pass, size_t *workspace_bytes);

/* Whether the tensors lie as that plan expects, which is known only once the job runs. */
bool conv_cudnn_fits(const conv_problem *problem, conv_pass pass);

bool conv_cudnn_launch(const conv_problem *problem, conv_pass pass, void *workspace, void *stream);

#endif
