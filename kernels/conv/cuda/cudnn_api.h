/* The part of cuDNN 9's graph API that kiln calls. It is declared here, so that a build needs no cuDNN. */
#ifndef KILN_CONV_CUDA_CUDNN_API_H
#define KILN_CONV_CUDA_CUDNN_API_H

#include <stdint.h>

#define CUDNN_LIBRARY "libcudnn.so.9"

/* Each returns 0 on success. */
typedef struct cudnn_functions {
    int (*create)(void **handle);
    int (*set_stream)(void *handle, void *stream);
    int (*create_descriptor)(int kind, void **descriptor);
    int (*destroy_descriptor)(void *descriptor);
    int (*set)(void *descriptor, int attribute, int type, int64_t count, const void *values);
    int (*get)(void *descriptor, int attribute, int type, int64_t capacity, int64_t *count, void *values);
    int (*finalize)(void *descriptor);
    int (*execute)(void *handle, void *plan, void *variant_pack);
} cudnn_functions;

enum cudnn_descriptor_kind {
    CUDNN_POINTWISE = 0,
    CUDNN_CONVOLUTION = 1,
    CUDNN_ENGINE = 2,
    CUDNN_ENGINE_CONFIG = 3,
    CUDNN_HEURISTICS = 4,
    CUDNN_PLAN = 5,
    CUDNN_FORWARD = 10,
    CUDNN_BACKWARD_FILTER = 11,
    CUDNN_BACKWARD_DATA = 12,
    CUDNN_POINTWISE_OPERATION = 13,
    CUDNN_GRAPH = 15,
    CUDNN_VARIANT_PACK = 16,
    CUDNN_TENSOR = 17
};

enum cudnn_attribute {
    CUDNN_POINTWISE_MODE = 0,
    CUDNN_POINTWISE_PRECISION = 1,
    CUDNN_CONVOLUTION_PRECISION = 100,
    CUDNN_CONVOLUTION_MODE = 101,
    CUDNN_CONVOLUTION_DILATIONS = 102,
    CUDNN_CONVOLUTION_STRIDES = 103,
    CUDNN_CONVOLUTION_POST_PADDINGS = 104,
    CUDNN_CONVOLUTION_PRE_PADDINGS = 105,
    CUDNN_CONVOLUTION_AXES = 106,
    CUDNN_HEURISTICS_MODE = 200,
    CUDNN_HEURISTICS_GRAPH = 201,
    CUDNN_HEURISTICS_RESULTS = 202,
    CUDNN_CONFIG_ENGINE = 300,
    CUDNN_PLAN_HANDLE = 400,
    CUDNN_PLAN_CONFIG = 401,
    CUDNN_PLAN_WORKSPACE_BYTES = 402,
    /* Each pass has six attributes: alpha, beta, the convolution, and three tensors. */
    CUDNN_FORWARD_ATTRIBUTES = 700,         /* w, x, y */
    CUDNN_BACKWARD_DATA_ATTRIBUTES = 706,   /* w, dx, dy */
    CUDNN_BACKWARD_FILTER_ATTRIBUTES = 712, /* dw, x, dy */
    CUDNN_OPERATION_POINTWISE = 750,
    CUDNN_OPERATION_X = 751,
    CUDNN_OPERATION_B = 752,
    CUDNN_OPERATION_Y = 753,
    CUDNN_GRAPH_HANDLE = 800,
    CUDNN_GRAPH_OPERATIONS = 801,
    CUDNN_TENSOR_ALIGNMENT = 900,
    CUDNN_TENSOR_DTYPE = 901,
    CUDNN_TENSOR_SHAPE = 902,
    CUDNN_TENSOR_STRIDES = 903,
    CUDNN_TENSOR_ID = 906,
    CUDNN_TENSOR_IS_VIRTUAL = 907,
    CUDNN_VARIANT_IDS = 1000,
    CUDNN_VARIANT_POINTERS = 1001,
    CUDNN_VARIANT_WORKSPACE = 1003,
    CUDNN_ENGINE_NUMERICAL_NOTES = 1303,
    CUDNN_ENGINE_BEHAVIOR_NOTES = 1305
};

enum cudnn_attribute_type {
    CUDNN_AS_HANDLE = 0,
    CUDNN_AS_DTYPE = 1,
    CUDNN_AS_BOOLEAN = 2,
    CUDNN_AS_INT64 = 3,
    CUDNN_AS_FLOAT = 4,
    CUDNN_AS_POINTER = 6,
    CUDNN_AS_CONVOLUTION_MODE = 7,
    CUDNN_AS_HEURISTICS_MODE = 8,
    CUDNN_AS_NUMERICAL_NOTE = 11,
    CUDNN_AS_POINTWISE_MODE = 14,
    CUDNN_AS_DESCRIPTOR = 15,
    CUDNN_AS_BEHAVIOR_NOTE = 19
};

enum { CUDNN_F32 = 0, CUDNN_F16 = 2, CUDNN_BF16 = 9 };
enum { CUDNN_CROSS_CORRELATION = 1, CUDNN_ADD = 0, CUDNN_HEURISTICS_A = 3 };

enum cudnn_numerical_note {
    CUDNN_USES_TENSOR_CORES = 0,
    CUDNN_NARROWS_INPUTS = 1,
    CUDNN_NARROWS_SUMS = 2,
    CUDNN_USES_FFT = 3,
    CUDNN_IS_NONDETERMINISTIC = 4,
    CUDNN_USES_WINOGRAD = 5
};

enum { CUDNN_COMPILES_AT_RUN_TIME = 0 }; /* a behavior note */

#endif
