/* The addressing of a pass's GEMM, whose matrices are never stored.
 *
 * A row index or a depth index is a number of three digits, such as (image, down, across). A coordinate is an
 * address with a position in the image, and an element's is the sum of its row's and its depth's. Addresses
 * are integers that wrap, since those of the padding lie outside the tensor. */
#ifndef KILN_CONV_CUDA_VIEW_H
#define KILN_CONV_CUDA_VIEW_H

#include "kernels/conv/problem.h"

typedef struct __attribute__((aligned(16))) conv_coord {
    uint64_t offset; /* in bytes */
    int32_t y, x;
} conv_coord;

/* What one unit of each digit adds to a coordinate. */
typedef struct conv_increments {
    uint64_t outer, down, across;
    int32_t y, x;
} conv_increments;

typedef struct conv_extent {
    uint32_t count, down, across;
} conv_extent;

/* What differs between groups, phases and splits. */
typedef struct conv_part {
    conv_extent rows, depth;
    uint32_t first_depth, end_depth;
    conv_coord left_origin;
    uint64_t right_origin, result_origin;
} conv_part;

typedef struct conv_view {
    conv_part first; /* for dx, as if each axis had one position and one tap */
    kiln_dtype left_dtype, right_dtype, result_dtype;
    uint32_t height, width; /* of the left operand's image */
    conv_increments left_rows, left_depth, right_depth, result_rows;
    uint64_t right_column, result_column;

    uint64_t left_group, right_group, result_group, result_split;
    conv_increments right_phase, result_phase; /* dx: one tap, and one pixel */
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
PORTABLE conv_increments conv_increments_of(const strided *tensor, int outer_axis, int32_t y, int32_t x) {
    conv_increments increments = {conv_stride_of(tensor, outer_axis), (uint64_t)y * conv_stride_of(tensor, 2),
                                  (uint64_t)x * conv_stride_of(tensor, 3), y, x};
    return increments;
}

PORTABLE conv_coord conv_origin_of(const strided *tensor, int axis, uint32_t index, int32_t y, int32_t x) {
    conv_increments increments = conv_increments_of(tensor, axis, y, x);
    conv_coord origin = {
        (uintptr_t)tensor->data + index * increments.outer + increments.down + increments.across, y, x};
    return origin;
}

#endif
