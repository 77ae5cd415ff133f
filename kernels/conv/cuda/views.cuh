// One group and part of a pass, as a matrix product.
//
// A row or a depth is a number of three digits, such as (image, down, across). An element's address, and its
// place in the image, are the sums of a term for its row and a term for its depth. Offsets wrap, since those
// of the padding lie outside the tensor.
#ifndef KILN_CONV_CUDA_VIEWS_CUH
#define KILN_CONV_CUDA_VIEWS_CUH

#include "kernels/common/cuda/block.cuh"
#include "kernels/conv/cuda/work.h"

// Far enough that no other term brings it back into the image.
constexpr int32_t OUTSIDE = -(1 << 30);

struct alignas(16) term {
    uint64_t offset;
    int32_t y, x;
};

struct digits {
    uint32_t outer, down, across;
};

// What each digit adds to a term.
struct gait {
    uint64_t outer, down, across;
    int32_t y, x;

    __device__ __forceinline__ term at(digits index) const {
        return {index.outer * outer + index.down * down + index.across * across,
                static_cast<int32_t>(index.down) * y, static_cast<int32_t>(index.across) * x};
    }
};

struct extent {
    uint32_t count, down, across;

    __device__ __forceinline__ digits split(uint32_t index) const {
        const uint32_t lines = index / across, outer = lines / down;
        return {outer, lines - outer * down, index - lines * across};
    }
};

struct product_view {
    extent rows, depth;
    uint32_t first_depth, end_depth;

    const void *left, *right;
    kiln_dtype left_dtype, right_dtype;
    term left_origin;
    gait left_rows, left_depth;
    uint32_t height, width; // of the left factor's image

    uint64_t right_origin, right_column;
    gait right_depth;

    void *result;
    kiln_dtype result_dtype;
    uint64_t result_origin, result_column;
    gait result_rows;
};

DEVICE extent extent_of(uint32_t outer, int32_t down, int32_t across) {
    return {outer * down * across, static_cast<uint32_t>(GREATER(down, 1)),
            static_cast<uint32_t>(GREATER(across, 1))};
}

DEVICE uint64_t stride_of(const strided &tensor, int axis) {
    return static_cast<uint64_t>(tensor.strides[axis]);
}

// The outer digit goes along `outer_axis`, and the others take these steps in the tensor's image.
DEVICE gait gait_of(const strided &tensor, int outer_axis, int32_t y, int32_t x) {
    return {stride_of(tensor, outer_axis), y * stride_of(tensor, 2), x * stride_of(tensor, 3), y, x};
}

DEVICE term origin_of(const strided &tensor, int axis, uint32_t index, int32_t y, int32_t x) {
    return {index * stride_of(tensor, axis) + y * stride_of(tensor, 2) + x * stride_of(tensor, 3), y, x};
}

DEVICE void set_tensors(product_view &view, const strided &left, const strided &right,
                        const strided &result) {
    view.left = left.data;
    view.left_dtype = left.dtype;
    view.right = right.data;
    view.right_dtype = right.dtype;
    view.result = result.data;
    view.result_dtype = result.dtype;
}

// For the passes of y and dw, which gather the same matrix from x.
DEVICE void set_patches(product_view &view, const conv_problem &problem, uint32_t group,
                        bool pixels_are_rows) {
    const conv_axis &down = problem.axes[0], &across = problem.axes[1];
    (pixels_are_rows ? view.rows : view.depth) = extent_of(problem.images, down.output, across.output);
    (pixels_are_rows ? view.depth : view.rows) = extent_of(problem.channels, down.taps, across.taps);
    (pixels_are_rows ? view.left_rows : view.left_depth) = gait_of(problem.x, 0, down.stride, across.stride);
    (pixels_are_rows ? view.left_depth : view.left_rows) =
        gait_of(problem.x, 1, down.dilation, across.dilation);
    view.left_origin = origin_of(problem.x, 1, group * problem.channels, -down.padding, -across.padding);
    view.height = down.input;
    view.width = across.input;
}

DEVICE void view_y(product_view &view, const conv_problem &problem, uint32_t group) {
    set_tensors(view, problem.x, problem.w, problem.y);
    set_patches(view, problem, group, true);
    view.first_depth = 0;
    view.end_depth = view.depth.count;
    view.right_column = stride_of(problem.w, 0);
    view.right_origin = view.right_column * group * problem.filters;
    view.right_depth = gait_of(problem.w, 1, 1, 1);
    view.result_column = stride_of(problem.y, 1);
    view.result_origin = view.result_column * group * problem.filters;
    view.result_rows = gait_of(problem.y, 0, 1, 1);
}

// Input phase + i * stride meets tap first_tap + j * tap_step at output i + first_output - j * output_step.
struct phase_taps {
    int32_t inputs, taps, first_tap, tap_step, first_output, output_step;
};

DEVICE phase_taps taps_of(const conv_axis &axis, int32_t phase) {
    int32_t divisor = axis.stride;
    for (int32_t other = axis.dilation; other > 0;) {
        const int32_t rest = divisor % other;
        divisor = other;
        other = rest;
    }
    phase_taps met = {(axis.input - phase + axis.stride - 1) / axis.stride,
                      0,
                      0,
                      axis.stride / divisor,
                      0,
                      axis.dilation / divisor};
    for (int32_t tap = 0; tap < LESSER(axis.taps, met.tap_step) && met.taps == 0; tap++) {
        const int32_t start = phase + axis.padding - tap * axis.dilation;
        if (start % axis.stride == 0)
            met = {met.inputs,
                   (axis.taps - 1 - tap) / met.tap_step + 1,
                   tap,
                   met.tap_step,
                   start / axis.stride,
                   met.output_step};
    }
    return met;
}

DEVICE void view_dx(product_view &view, const conv_problem &problem, uint32_t group, uint32_t phase) {
    const auto top = static_cast<int32_t>(phase / conv_phases(&problem.axes[1])),
               side = static_cast<int32_t>(phase % conv_phases(&problem.axes[1]));
    const phase_taps down = taps_of(problem.axes[0], top), across = taps_of(problem.axes[1], side);
    set_tensors(view, problem.y, problem.w, problem.dx);
    view.rows = extent_of(problem.images, down.inputs, across.inputs);
    view.depth = extent_of(problem.filters, down.taps, across.taps);
    view.first_depth = 0;
    view.end_depth = view.depth.count;
    view.left_origin =
        origin_of(problem.y, 1, group * problem.filters, down.first_output, across.first_output);
    view.left_rows = gait_of(problem.y, 0, 1, 1);
    view.left_depth = gait_of(problem.y, 1, -down.output_step, -across.output_step);
    view.height = problem.axes[0].output;
    view.width = problem.axes[1].output;
    view.right_origin =
        origin_of(problem.w, 0, group * problem.filters, down.first_tap, across.first_tap).offset;
    view.right_column = stride_of(problem.w, 1);
    view.right_depth = gait_of(problem.w, 0, down.tap_step, across.tap_step);
    view.result_origin = origin_of(problem.dx, 1, group * problem.channels, top, side).offset;
    view.result_column = stride_of(problem.dx, 1);
    view.result_rows = gait_of(problem.dx, 0, problem.axes[0].stride, problem.axes[1].stride);
}

// The row past the last holds ones, and so gives db.
DEVICE void view_dw(product_view &view, const conv_work &work, uint32_t group, uint32_t split) {
    const conv_problem &problem = work.problem;
    set_tensors(view, problem.x, problem.y, {work.partials, {}, KILN_F32});
    set_patches(view, problem, group, false);
    view.first_depth = split * work.split_depth;
    view.end_depth = LESSER(view.first_depth + work.split_depth, view.depth.count);
    view.right_column = stride_of(problem.y, 1);
    view.right_origin = view.right_column * group * problem.filters;
    view.right_depth = gait_of(problem.y, 0, 1, 1);
    view.result_column = work.rows;
    view.result_origin = view.result_column * (uint64_t{split} * problem.groups + group) * problem.filters;
    view.result_rows = {uint64_t{view.rows.down} * view.rows.across, view.rows.across, 1, 0, 0};
}

#endif
