/* Describes each pass as a GEMM. */
#include "kernels/conv/cuda/work.h"

/* Sets the left operand of y and of dw, which is the im2col matrix of x. */
static void set_patches(conv_view *view, const conv_problem *problem, bool pixels_are_rows) {
    const conv_axis *down = &problem->axes[0], *across = &problem->axes[1];
    conv_extent pixels = conv_extent_of(problem->images, down->output, across->output),
                taps = conv_extent_of(problem->channels, down->taps, across->taps);
    conv_increments by_pixel = conv_increments_of(&problem->x, 0, down->stride, across->stride),
                    by_tap = conv_increments_of(&problem->x, 1, down->dilation, across->dilation);
    view->first.rows = pixels_are_rows ? pixels : taps;
    view->first.depth = pixels_are_rows ? taps : pixels;
    view->left_rows = pixels_are_rows ? by_pixel : by_tap;
    view->left_depth = pixels_are_rows ? by_tap : by_pixel;
    view->first.left_origin = conv_origin_of(&problem->x, 0, 0, -down->padding, -across->padding);
    view->left_group = problem->channels * by_tap.outer;
    view->left_dtype = problem->x.dtype;
    view->height = (uint32_t)down->input;
    view->width = (uint32_t)across->input;
}

static void set_right(conv_view *view, const strided *tensor, int column_axis, uint64_t group) {
    view->right_dtype = tensor->dtype;
    view->first.right_origin = (uintptr_t)tensor->data;
    view->right_column = conv_stride_of(tensor, column_axis);
    view->right_group = group;
}

static void set_result(conv_view *view, const strided *tensor, uint32_t columns, int32_t y, int32_t x) {
    view->result_dtype = tensor->dtype;
    view->first.result_origin = (uintptr_t)tensor->data;
    view->result_rows = conv_increments_of(tensor, 0, y, x);
    view->result_column = conv_stride_of(tensor, 1);
    view->result_group = columns * view->result_column;
}

static void view_y(conv_view *view, const conv_problem *problem) {
    set_patches(view, problem, true);
    set_right(view, &problem->w, 0, problem->filters * conv_stride_of(&problem->w, 0));
    view->right_depth = conv_increments_of(&problem->w, 1, 1, 1);
    set_result(view, &problem->y, problem->filters, 1, 1);
}

static void view_dx(conv_view *view, const conv_problem *problem) {
    const conv_axis *down = &problem->axes[0], *across = &problem->axes[1];
    int64_t unused;
    int32_t shared_down = (int32_t)conv_gcd(down, &unused),
            shared_across = (int32_t)conv_gcd(across, &unused);
    view->first.rows = conv_extent_of(problem->images, 1, 1);
    view->first.depth = conv_extent_of(problem->filters, 1, 1);
    view->first.left_origin = conv_origin_of(&problem->y, 0, 0, 0, 0);
    view->left_rows = conv_increments_of(&problem->y, 0, 1, 1);
    view->left_depth =
        conv_increments_of(&problem->y, 1, -down->dilation / shared_down, -across->dilation / shared_across);
    view->left_group = problem->filters * view->left_depth.outer;
    view->left_dtype = problem->y.dtype;
    view->height = (uint32_t)down->output;
    view->width = (uint32_t)across->output;
    set_right(view, &problem->w, 1, problem->filters * conv_stride_of(&problem->w, 0));
    view->right_depth =
        conv_increments_of(&problem->w, 0, down->stride / shared_down, across->stride / shared_across);
    view->right_phase = conv_increments_of(&problem->w, 0, 1, 1);
    set_result(view, &problem->dx, problem->channels, down->stride, across->stride);
    view->result_phase = conv_increments_of(&problem->dx, 0, 1, 1);
}

/* An extra row of ones after the last makes the same GEMM give db. */
static void view_dw(conv_view *view, const conv_work *work) {
    const conv_problem *problem = &work->problem;
    set_patches(view, problem, false);
    set_right(view, &problem->y, 1, problem->filters * conv_stride_of(&problem->y, 1));
    view->right_depth = conv_increments_of(&problem->y, 0, 1, 1);
    const conv_extent *taps = &view->first.rows;
    strided sums = {work->partials,
                    {(int64_t)taps->down * taps->across, work->rows, taps->across, 1},
                    problem->in_float64 ? KILN_F64 : KILN_F32};
    set_result(view, &sums, problem->filters, 1, 1);
    view->result_split = problem->groups * view->result_group;
}

conv_view conv_view_of(const conv_work *work) {
    conv_view view = {0};
    if (work->pass == CONV_PASS_Y)
        view_y(&view, &work->problem);
    else if (work->pass == CONV_PASS_DX)
        view_dx(&view, &work->problem);
    else
        view_dw(&view, work);
    return view;
}
