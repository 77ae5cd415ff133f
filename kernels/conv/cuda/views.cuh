// One group and part of a pass, as a matrix product.
//
// A row or a depth is a number of three digits, such as (image, down, across). An element's address, and its
// place in the image, are the sums of a term for its row and a term for its depth. Addresses are integers
// that wrap, since those of the padding lie outside the tensor.
#ifndef KILN_CONV_CUDA_VIEWS_CUH
#define KILN_CONV_CUDA_VIEWS_CUH

#include "kernels/common/cuda/block.cuh"
#include "kernels/conv/cuda/work.h"

// Far enough that no other term brings it back into the image.
constexpr int32_t OUTSIDE = -(1 << 30);

struct alignas(16) term {
    uint64_t offset; // in bytes
    int32_t y, x;
};

DEVICE term operator+(const term &a, const term &b) {
    return {a.offset + b.offset, a.y + b.y, a.x + b.x};
}

DEVICE bool lies_within(const term &place, uint32_t height, uint32_t width) {
    return static_cast<uint32_t>(place.y) < height && static_cast<uint32_t>(place.x) < width;
}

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
    kiln_dtype left_dtype, right_dtype, result_dtype;

    term left_origin;
    gait left_rows, left_depth;
    uint32_t height, width; // of the left factor's image

    term right_origin, result_origin;
    gait right_depth, result_rows;

    // Only joined phases have columns of more than the outer digit.
    extent columns;
    gait right_columns, result_columns;
};

template <typename T> DEVICE T *at_address(uint64_t address) {
    return in_global_memory(reinterpret_cast<T *>(address)); // NOLINT(performance-no-int-to-ptr)
}

DEVICE extent extent_of(uint32_t outer, int32_t down, int32_t across) {
    return {outer * down * across, static_cast<uint32_t>(GREATER(down, 1)),
            static_cast<uint32_t>(GREATER(across, 1))};
}

DEVICE uint64_t stride_of(const strided &tensor, int axis) {
    return static_cast<uint64_t>(tensor.strides[axis]) * (tensor.dtype == KILN_F64   ? 8
                                                          : tensor.dtype == KILN_F32 ? 4
                                                                                     : 2);
}

// The outer digit goes along `outer_axis`, and the others take these steps in the tensor's image.
DEVICE gait gait_of(const strided &tensor, int outer_axis, int32_t y, int32_t x) {
    return {stride_of(tensor, outer_axis), y * stride_of(tensor, 2), x * stride_of(tensor, 3), y, x};
}

DEVICE term origin_of(const strided &tensor, int axis, uint32_t index, int32_t y, int32_t x) {
    return {reinterpret_cast<uintptr_t>(tensor.data) + index * stride_of(tensor, axis) +
                y * stride_of(tensor, 2) + x * stride_of(tensor, 3),
            y, x};
}

DEVICE void set_types(product_view &view, const strided &left, const strided &right, kiln_dtype result) {
    view.left_dtype = left.dtype;
    view.right_dtype = right.dtype;
    view.result_dtype = result;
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
    set_types(view, problem.x, problem.w, problem.y.dtype);
    set_patches(view, problem, group, true);
    view.first_depth = 0;
    view.end_depth = view.depth.count;
    view.right_origin = origin_of(problem.w, 0, group * problem.filters, 0, 0);
    view.right_columns = gait_of(problem.w, 0, 0, 0);
    view.right_depth = gait_of(problem.w, 1, 1, 1);
    view.result_origin = origin_of(problem.y, 1, group * problem.filters, 0, 0);
    view.result_columns = gait_of(problem.y, 1, 0, 0);
    view.result_rows = gait_of(problem.y, 0, 1, 1);
}

// Input phase + i * stride meets tap first_tap + j * tap_step at output i + first_output - j * output_step.
struct phase_taps {
    int32_t phase, inputs, taps, first_tap, tap_step, first_output, output_step;
};

DEVICE phase_taps taps_of(const conv_axis &axis, int32_t phase) {
    int32_t divisor = axis.stride;
    for (int32_t other = axis.dilation; other > 0;) {
        const int32_t rest = divisor % other;
        divisor = other;
        other = rest;
    }
    phase_taps met = {phase,
                      (axis.input - phase + axis.stride - 1) / axis.stride,
                      0,
                      0,
                      axis.stride / divisor,
                      0,
                      axis.dilation / divisor};
    for (int32_t tap = 0; tap < LESSER(axis.taps, met.tap_step) && met.taps == 0; tap++) {
        const int32_t start = phase + axis.padding - tap * axis.dilation;
        if (start % axis.stride == 0)
            met = {phase,
                   met.inputs,
                   (axis.taps - 1 - tap) / met.tap_step + 1,
                   tap,
                   met.tap_step,
                   start / axis.stride,
                   met.output_step};
    }
    return met;
}

// The first of all the phases that start at a multiple of the stride in the padded input. The others follow
// it in the columns, each one pixel and one tap further on, for as long as there are such.
DEVICE phase_taps joined_taps_of(const conv_axis &axis) {
    return {-(axis.padding % axis.stride),
            conv_joined_rows(&axis),
            (axis.taps + axis.stride - 1) / axis.stride,
            0,
            axis.stride,
            axis.padding / axis.stride,
            1};
}

DEVICE void view_dx(product_view &view, const conv_problem &problem, uint32_t group, const phase_taps &down,
                    const phase_taps &across) {
    set_types(view, problem.y, problem.w, problem.dx.dtype);
    view.columns = extent_of(problem.channels, problem.axes[0].stride, problem.axes[1].stride);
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
    view.right_origin = origin_of(problem.w, 0, group * problem.filters, down.first_tap, across.first_tap);
    view.right_columns = gait_of(problem.w, 1, 1, 1);
    view.right_depth = gait_of(problem.w, 0, down.tap_step, across.tap_step);
    view.result_origin = origin_of(problem.dx, 1, group * problem.channels, down.phase, across.phase);
    view.result_columns = gait_of(problem.dx, 1, 1, 1);
    view.result_rows = gait_of(problem.dx, 0, problem.axes[0].stride, problem.axes[1].stride);
}

// The row past the last holds ones, and so gives db.
DEVICE void view_dw(product_view &view, const conv_work &work, uint32_t group, uint32_t split) {
    const conv_problem &problem = work.problem;
    set_types(view, problem.x, problem.y, KILN_F32);
    set_patches(view, problem, group, false);
    view.first_depth = split * work.split_depth;
    view.end_depth = LESSER(view.first_depth + work.split_depth, view.depth.count);
    view.right_origin = origin_of(problem.y, 1, group * problem.filters, 0, 0);
    view.right_columns = gait_of(problem.y, 1, 0, 0);
    view.right_depth = gait_of(problem.y, 0, 1, 1);
    const float *sums =
        work.partials + (uint64_t{split} * problem.groups + group) * problem.filters * work.rows;
    view.result_origin = {reinterpret_cast<uintptr_t>(sums), 0, 0};
    view.result_columns = {sizeof *sums * work.rows, 0, 0, 0, 0};
    view.result_rows = {sizeof *sums * view.rows.down * view.rows.across, sizeof *sums * view.rows.across,
                        sizeof *sums, 0, 0};
}

// One thread does this for its block.
template <conv_pass PASS>
DEVICE void fill_view(product_view &view, const conv_work &work, uint32_t group, uint32_t part) {
    const conv_problem &problem = work.problem;
    const conv_axis &down = problem.axes[0], &across = problem.axes[1];
    if (PASS == CONV_PASS_DW)
        view_dw(view, work, group, part);
    else if (PASS == CONV_PASS_JOINED_DX)
        view_dx(view, problem, group, joined_taps_of(down), joined_taps_of(across));
    else if (work.pass == CONV_PASS_Y)
        view_y(view, problem, group);
    else
        view_dx(view, problem, group, taps_of(down, static_cast<int32_t>(part / conv_phases(&across))),
                taps_of(across, static_cast<int32_t>(part % conv_phases(&across))));
}

#endif
