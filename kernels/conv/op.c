/* The descriptors of `conv2d` and `conv2d_backward`. */
#include "kernels/conv/conv.h"

#include <inttypes.h>
#include <math.h>

/* These limits keep positions, and the sides of every GEMM, within 32 bits. */
enum { MAX_SIZE = 1 << 28, MAX_GEMM_SIDE = INT32_MAX };

#define SHARED_PARAMS                                                         \
    [CONV_X] = {"x", PARAM_TENSOR, .required = true, .dtypes = VALUE_DTYPES}, \
    [CONV_W] = {"w", PARAM_TENSOR, .required = true, .dtypes = VALUE_DTYPES}, \
    [CONV_STRIDE] = {"stride", PARAM_INT_PAIR, .min = 1, .max = 1e8},         \
    [CONV_PADDING] = {"padding", PARAM_INT_PAIR, .min = 0, .max = 1e8},       \
    [CONV_DILATION] = {"dilation", PARAM_INT_PAIR, .min = 1, .max = 1e8},     \
    [CONV_GROUPS] = {"groups", PARAM_INT, .min = 1, .max = 1e8},              \
    [CONV_ALLOW_TF32] = {.name = "tf32", .kind = PARAM_BOOL},                 \
    [CONV_ALLOW_CUDNN] = {.name = "cudnn", .kind = PARAM_BOOL}

static const op_param forward_params[CONV_WANT_DX] = {
    SHARED_PARAMS,
    [CONV_BIAS] = {"bias", PARAM_TENSOR, .dtypes = VALUE_DTYPES},
};

static const op_param backward_params[CONV_PARAM_COUNT] = {
    SHARED_PARAMS,
    [CONV_DY] = {"dy", PARAM_TENSOR, .required = true, .dtypes = VALUE_DTYPES},
    [CONV_WANT_DX] = {.name = "dx", .kind = PARAM_BOOL},
    [CONV_WANT_DW] = {.name = "dw", .kind = PARAM_BOOL},
    [CONV_WANT_DB] = {.name = "db", .kind = PARAM_BOOL},
};

static int32_t setting(const op_job *job, enum conv_param param, int axis, int32_t otherwise) {
    const op_arg *arg = &job->args[param];
    return arg->present ? (int32_t)(axis == 0 ? arg->integer : arg->second) : otherwise;
}

static int64_t extent_of(const conv_axis *axis) {
    return (axis->taps - INT64_C(1)) * axis->dilation + 1;
}

static conv_axis axis_of(const op_job *job, int index) {
    conv_axis axis = {.input = (int32_t)op_layout(job, CONV_X)->shape[2 + index],
                      .taps = (int32_t)op_layout(job, CONV_W)->shape[2 + index],
                      .stride = setting(job, CONV_STRIDE, index, 1),
                      .padding = setting(job, CONV_PADDING, index, 0),
                      .dilation = setting(job, CONV_DILATION, index, 1)};
    int64_t slack = axis.input + 2 * axis.padding - extent_of(&axis);
    axis.output = slack < 0 ? 0 : (int32_t)(slack / axis.stride + 1);
    return axis;
}

static bool has_f64_operand(const op_job *job) {
    for (enum conv_param param = CONV_X; param <= CONV_BIAS; param++)
        if (job->args[param].present && op_layout(job, param)->dtype == KILN_F64)
            return true;
    return false;
}

conv_problem conv_problem_of(const op_job *job) {
    const op_arg *args = job->args;
    bool backward = job->op->variant;
    uint32_t groups = (uint32_t)setting(job, CONV_GROUPS, 0, 1);
    return (conv_problem){
        .backward = backward,
        .has_bias = !backward && args[CONV_BIAS].present,
        .wants_dx = backward && setting(job, CONV_WANT_DX, 0, true),
        .wants_dw = backward && setting(job, CONV_WANT_DW, 0, true),
        .wants_db = backward && setting(job, CONV_WANT_DW, 0, true) && setting(job, CONV_WANT_DB, 0, true),
        .allows_tf32 = setting(job, CONV_ALLOW_TF32, 0, false),
        .allows_cudnn = setting(job, CONV_ALLOW_CUDNN, 0, true),
        .in_float64 = has_f64_operand(job),
        .images = (uint32_t)op_layout(job, CONV_X)->shape[0],
        .groups = groups,
        .channels = (uint32_t)op_layout(job, CONV_W)->shape[1],
        .filters = (uint32_t)op_layout(job, CONV_W)->shape[0] / groups,
        .axes = {axis_of(job, 0), axis_of(job, 1)},
        .x = STRIDED_OF(args[CONV_X].tensor),
        .w = STRIDED_OF(args[CONV_W].tensor),
        .bias = STRIDED_OF(args[CONV_BIAS].tensor),
        .y = backward ? STRIDED_OF(args[CONV_DY].tensor) : STRIDED_OF(job->outputs[CONV_OUT_Y].tensor),
        .dx = STRIDED_OF(job->outputs[CONV_OUT_DX].tensor),
        .dw = STRIDED_OF(job->outputs[CONV_OUT_DW].tensor),
        .db = STRIDED_OF(job->outputs[CONV_OUT_DB].tensor)};
}

static bool refuse_shape(op_job *job, enum conv_param param, const char *expected) {
    return FAIL(&job->err, KILN_BAD_ARGUMENT, "%s: found the shape %s, expected %s",
                job->op->params[param].name, layout_shape_text(op_layout(job, param)).text, expected);
}

static bool check_ranks(op_job *job) {
    for (enum conv_param param = CONV_X; param <= CONV_W; param++) {
        const layout *tensor = op_layout(job, param);
        if (tensor->rank != 4)
            return refuse_shape(job, param, param == CONV_X ? "[N, C, H, W]" : "[K, C / groups, R, S]");
        for (int axis = 0; axis < 4; axis++)
            if (tensor->shape[axis] > MAX_SIZE)
                return FAIL(&job->err, KILN_TOO_LARGE,
                            "%s: found the shape %s and the limit for a size is %d",
                            forward_params[param].name, layout_shape_text(tensor).text, MAX_SIZE);
    }
    return true;
}

static bool check_kernel(op_job *job, const conv_problem *problem) {
    const layout *x = op_layout(job, CONV_X), *w = op_layout(job, CONV_W);
    if (x->shape[1] % problem->groups != 0 || w->shape[0] % problem->groups != 0)
        return FAIL(&job->err, KILN_BAD_ARGUMENT,
                    "groups: found %" PRIu32 ", expected a divisor of the %" PRId64
                    " channels of x and the %" PRId64 " filters of w",
                    problem->groups, x->shape[1], w->shape[0]);
    strbuf expected = {""};
    strbuf_append(&expected, "[K, %" PRId64 ", R, S] with R and S at least 1", x->shape[1] / problem->groups);
    if (w->shape[1] != x->shape[1] / problem->groups || w->shape[2] == 0 || w->shape[3] == 0)
        return refuse_shape(job, CONV_W, expected.text);
    for (const conv_axis *axis = problem->axes; axis < problem->axes + 2; axis++)
        if (axis->output == 0)
            return FAIL(&job->err, KILN_BAD_ARGUMENT,
                        "w: found a kernel that spans %" PRId64 " %s, expected at most the %" PRId32
                        " of the padded x",
                        extent_of(axis), axis == problem->axes ? "rows" : "columns",
                        axis->input + 2 * axis->padding);
    return true;
}

static bool check_gemm_sides(op_job *job, const conv_problem *problem) {
    const conv_axis *down = &problem->axes[0], *across = &problem->axes[1];
    double images = GREATER(problem->images, 1);
    double pixels = images * fmax((double)down->input * across->input, (double)down->output * across->output);
    double weights =
        (double)down->taps * across->taps * GREATER(GREATER(problem->channels, problem->filters), 1);
    return fmax(pixels, weights) < MAX_GEMM_SIDE ||
           FAIL(&job->err, KILN_TOO_LARGE, "%s: found %.0f %s and the limit is %d",
                pixels > weights ? "x" : "w", fmax(pixels, weights),
                pixels > weights ? "pixels in a channel of the batch" : "weights for a filter or a channel",
                MAX_GEMM_SIDE - 1);
}

static op_output result(bool produced, kiln_dtype dtype, layout shape) {
    shape.dtype = dtype;
    return (op_output){.produced = produced, .tensor.layout = shape};
}

static bool plan_outputs(op_job *job, const conv_problem *problem) {
    const layout *x = op_layout(job, CONV_X), *w = op_layout(job, CONV_W), *third = op_layout(job, CONV_BIAS);
    layout y = {.rank = 4,
                .shape = {x->shape[0], w->shape[0], problem->axes[0].output, problem->axes[1].output}};
    layout bias = {.rank = 1, .shape = {w->shape[0]}};
    const layout *due = problem->backward ? &y : &bias;
    if (job->args[CONV_BIAS].present &&
        (third->rank != due->rank ||
         memcmp(third->shape, due->shape, (size_t)due->rank * sizeof *due->shape) != 0))
        return refuse_shape(job, CONV_BIAS, layout_shape_text(due).text);
    job->outputs[0] = problem->backward ? result(problem->wants_dx, x->dtype, *x) : result(true, x->dtype, y);
    job->outputs[CONV_OUT_DW] = result(problem->wants_dw, x->dtype, *w);
    job->outputs[CONV_OUT_DB] = result(problem->wants_db, x->dtype, bias);
    return true;
}

static void plan_costs(op_job *job, const conv_problem *problem) {
    const conv_axis *down = &problem->axes[0], *across = &problem->axes[1];
    double groups = problem->groups, passes = problem->backward ? problem->wants_dx + problem->wants_dw : 1;
    double outputs = (double)problem->images * down->output * across->output,
           taps = (double)down->taps * across->taps;
    double products = groups * outputs * taps * (problem->channels + 4.0) * (problem->filters + 4.0);
    double values = groups * (problem->channels * ((double)problem->images * down->input * across->input +
                                                   taps * problem->filters) +
                              (outputs + 1) * problem->filters);
    /* The rates are in products per microsecond. A GPU's float64 rate is 1/2 to 1/64 of its float32 rate. */
    double gpu_rate = problem->in_float64 ? 2e6 : dtype_size(problem->x.dtype) == 2 ? 3e7 : 1e7;
    double cpu_rate = problem->x.dtype == KILN_F32 && !problem->in_float64 ? 2e4 : 1e4;
    double words = problem->in_float64 ? 2 * values : values;
    job->cost_us[BACKEND_CUDA] =
        3 + passes * (products / gpu_rate + words / (job->args[CONV_X].on_gpu ? 2e5 : 2e3));
    double phases = problem->wants_dx
                        ? (double)LESSER(down->stride, down->input) * LESSER(across->stride, across->input)
                        : 0;
    job->cost_us[BACKEND_CPU] =
        2 + 0.4 * groups * (phases + 2 * passes) + passes * (products / cpu_rate + words / 7e2);
    job->worst_cpu_us = job->cost_us[BACKEND_CPU];
}

static bool plan(op_job *job) {
    if (!check_ranks(job))
        return false;
    conv_problem problem = conv_problem_of(job);
    plan_costs(job, &problem);
    if (job->args[CONV_WANT_DB].integer && !problem.wants_dw)
        return FAIL(&job->err, KILN_BAD_ARGUMENT,
                    "db: found true beside a dw of false, expected db only with dw");
    return check_kernel(job, &problem) && check_gemm_sides(job, &problem) && plan_outputs(job, &problem);
}

/* Each sample is one pixel. */
typedef struct sample_shape {
    int64_t channels, filters, taps, stride;
} sample_shape;

/* Takes each shape in f32, f16 and f64, and then the first with an f32 x beside f16 and f64 weights. */
static bool sample_from(op_job *job, unsigned index, const sample_shape *shapes, unsigned count) {
    static const kiln_dtype dtypes[] = {KILN_F32, KILN_F16, KILN_F64};
    if (index >= 3 * count + 2)
        return false;
    bool mixed = index >= 3 * count;
    sample_shape shape = shapes[mixed ? 0 : index % count];
    op_arg tensor = {.present = true, .is_tensor = true};
    tensor.tensor.layout =
        (layout){mixed ? KILN_F32 : dtypes[index / count], 4, {1, shape.channels, 1, 1}, {0}};
    job->args[CONV_X] = job->args[CONV_W] = tensor;
    if (mixed)
        job->args[CONV_W].tensor.layout.dtype = index == 3 * count ? KILN_F16 : KILN_F64;
    job->args[CONV_W].tensor.layout.shape[0] = shape.filters;
    job->args[CONV_W].tensor.layout.shape[3] = shape.taps;
    job->args[CONV_STRIDE] = (op_arg){.present = true, .integer = shape.stride, .second = shape.stride};
    job->args[CONV_PADDING] = (op_arg){.present = true, .second = shape.taps / 2};
    return true;
}

/* The samples cover the implicit and the packed GEMM with every tile, and each width of depthwise kernel. */
static bool sample_forward(op_job *job, unsigned index) {
    static const sample_shape shapes[] = {{1, 24, 1, 1}, {8, 24, 3, 1}, {1, 1, 1, 1}, {1, 2, 1, 1}};
    return sample_from(job, index, shapes, sizeof shapes / sizeof *shapes);
}

/* The samples cover dw by implicit GEMM and depthwise, then dx alone by each width of dgrad_small_c. */
static bool sample_backward(op_job *job, unsigned index) {
    static const sample_shape shapes[] = {{1, 24, 1, 1}, {1, 1, 1, 1},  {1, 2, 1, 1},
                                          {1, 48, 3, 2}, {3, 48, 3, 2}, {4, 48, 3, 2}};
    if (!sample_from(job, index, shapes, sizeof shapes / sizeof *shapes))
        return false;
    job->args[CONV_DY] = job->args[CONV_X];
    job->args[CONV_DY].tensor.layout.shape[1] = op_layout(job, CONV_W)->shape[0];
    job->args[CONV_WANT_DW] = (op_arg){.present = true, .integer = job->args[CONV_STRIDE].integer == 1};
    return true;
}

const op conv2d_op = {
    .name = "conv2d",
    .params = forward_params,
    .param_count = CONV_WANT_DX,
    .results = (const char *const[]){"y"},
    .result_count = 1,
    .routed_by_shape = true,
    .plan = plan,
    .can_enqueue = op_always_enqueues,
    .sample = sample_forward,
    .backends = {{conv_cpu_measure, conv_cpu_run}, {OP_IF_CUDA(gpu_program_measure, gpu_program_run)}},
    .programs[BACKEND_CUDA] = OP_IF_CUDA(&conv_program),
};

const op conv2d_backward_op = {
    .name = "conv2d_backward",
    .variant = true,
    .params = backward_params,
    .param_count = CONV_PARAM_COUNT,
    .results = (const char *const[]){"dx", "dw", "db"},
    .result_count = 3,
    .routed_by_shape = true,
    .plan = plan,
    .can_enqueue = op_always_enqueues,
    .sample = sample_backward,
    .backends = {{conv_cpu_measure, conv_cpu_run}, {OP_IF_CUDA(gpu_program_measure, gpu_program_run)}},
    .programs[BACKEND_CUDA] = OP_IF_CUDA(&conv_program),
};
