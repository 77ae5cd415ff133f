/* A pass as a matrix product.
 *
 * A row or a depth is a number of three digits, such as (image, down, across). An element's address, and its
 * place in the image, are the sums of a term for its row and a term for its depth. Addresses are integers
 * that wrap, since those of the padding lie outside the tensor. */
#ifndef KILN_CONV_CUDA_VIEW_H
#define KILN_CONV_CUDA_VIEW_H

#include "kernels/conv/problem.h"

typedef struct __attribute__((aligned(16))) conv_term {
    uint64_t offset; /* in bytes */
    int32_t y, x;
} conv_term;

/* What each digit adds to a term. */
typedef struct conv_gait {
    uint64_t outer, down, across;
    int32_t y, x;
} conv_gait;

typedef struct conv_extent {
    uint32_t count, down, across;
} conv_extent;

/* What differs between groups, phases and splits. */
typedef struct conv_part {
    conv_extent rows, depth;
    uint32_t first_depth, end_depth;
    conv_term left_origin;
    uint64_t right_origin, result_origin;
} conv_part;

typedef struct conv_view {
    conv_part first; /* for dx, as if each axis had one position and one tap */
    kiln_dtype left_dtype, right_dtype, result_dtype;
    uint32_t height, width; /* of the left factor's image */
    conv_gait left_rows, left_depth, right_depth, result_rows;
    uint64_t right_column, result_column;

    uint64_t left_group, right_group, result_group, result_split;
    conv_gait right_phase, result_phase; /* dx: one tap, and one pixel */
} conv_view;

PORTABLE conv_extent conv_extent_of(uint32_t outer, int32_t down, int32_t across) {
    conv_extent extent = {outer * (uint32_t)down * (uint32_t)across, (uint32_t)GREATER(down, 1),
                          (uint32_t)GREATER(across, 1)};
    return extent;
}

PORTABLE uint64_t conv_stride_of(const strided *tensor, int axis) {
    return (uint64_t)tensor->strides[axis] * (tensor->dtype == KILN_F64   ? 8
                                              : tensor->dtype == KILN_F32 ? 4
                                                                          : 2);
}

/* The outer digit goes along `outer_axis`, and the others take these steps in the tensor's image. */
PORTABLE conv_gait conv_gait_of(const strided *tensor, int outer_axis, int32_t y, int32_t x) {
    conv_gait gait = {conv_stride_of(tensor, outer_axis), (uint64_t)y * conv_stride_of(tensor, 2),
                      (uint64_t)x * conv_stride_of(tensor, 3), y, x};
    return gait;
}

PORTABLE conv_term conv_origin_of(const strided *tensor, int axis, uint32_t index, int32_t y, int32_t x) {
    conv_gait gait = conv_gait_of(tensor, axis, y, x);
    conv_term origin = {(uintptr_t)tensor->data + index * gait.outer + gait.down + gait.across, y, x};
    return origin;
}

#endif
