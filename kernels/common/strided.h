/* A tensor of up to four axes, as a kernel sees it. */
#ifndef KILN_KERNELS_STRIDED_H
#define KILN_KERNELS_STRIDED_H

#include "kernels/common/casts.h"

typedef struct strided {
    void *data;
    int64_t strides[4];
    kiln_dtype dtype;
} strided;

/* Converts an op_tensor, on the host. */
#define STRIDED_OF(tensor)                                                                          \
    ((strided){(tensor).data,                                                                       \
               {(tensor).layout.strides[0], (tensor).layout.strides[1], (tensor).layout.strides[2], \
                (tensor).layout.strides[3]},                                                        \
               (tensor).layout.dtype})

PORTABLE int64_t strided_offset(const strided *tensor, int64_t i, int64_t j, int64_t k) {
    return i * tensor->strides[0] + j * tensor->strides[1] + k * tensor->strides[2];
}

#endif
