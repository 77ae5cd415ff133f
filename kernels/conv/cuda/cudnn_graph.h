/* Makes cuDNN's plan for one pass of a layer, and runs it. */
#ifndef KILN_CONV_CUDA_CUDNN_GRAPH_H
#define KILN_CONV_CUDA_CUDNN_GRAPH_H

#include "kernels/conv/cuda/cudnn_api.h"
#include "kernels/conv/cuda/work.h"

enum { CUDNN_ALIGNMENT = 16 };

/* A pass has w or dw, x or dx, and y or dy. */
enum { CUDNN_W, CUDNN_X, CUDNN_Y, CUDNN_BIAS, CUDNN_TENSORS };

/* All that a plan depends on. It has no padding, so it is compared as bytes. */
typedef struct cudnn_layer {
    int32_t gpu, pass, dtype, has_bias;
    int32_t images, channels, filters;
    int32_t is_channels_last[CUDNN_BIAS];
    conv_axis axes[2];
} cudnn_layer;

typedef struct cudnn_plan {
    void *descriptor; /* NULL if cuDNN has no engine that kiln takes */
    size_t workspace_bytes;
} cudnn_plan;

/* Writes a tensor's shape and dense strides, by the axes of NCHW. */
void cudnn_describe(const cudnn_layer *layer, int tensor, int64_t *shape, int64_t *strides);

cudnn_plan cudnn_make_plan(const cudnn_functions *api, void *handle, const cudnn_layer *layer);

/* `pointers` are the layer's tensors. */
bool cudnn_run_plan(const cudnn_functions *api, void *handle, const cudnn_layer *layer,
                    const cudnn_plan *plan, void *const *pointers, void *workspace);

#endif
