/* The typed calls for convolution and its gradients. */
#include "client/api/typed_call.h"

static kiln_conv_options set_options(kiln_call *call, const kiln_conv_options *given) {
    kiln_conv_options options = KILN_CONV_OPTIONS_INIT;
    options_read(&options, offsetof(kiln_conv_options, reserved), given, "KILN_CONV_OPTIONS_INIT",
                 &call->setter_failure);
    options_set_backend(call, options.backend);
    kiln_set_int_pair(call, "stride", options.stride[0], options.stride[1]);
    kiln_set_int_pair(call, "padding", options.padding[0], options.padding[1]);
    kiln_set_int_pair(call, "dilation", options.dilation[0], options.dilation[1]);
    kiln_set_int(call, "groups", options.groups);
    options_set_flag(call, "tf32", options.tf32);
    if (options.no_cudnn)
        kiln_set_bool(call, "cudnn", false);
    options_set_timeout(call, options.timeout_ms);
    return options;
}

/* Leaves `side` alone where the options give no output, so that the daemon names the cause. */
static void find_output_side(const kiln_conv_options *options, int axis, int64_t input, int64_t taps,
                             int64_t *side) {
    int64_t stride = options->stride[axis], padding = options->padding[axis],
            dilation = options->dilation[axis];
    if (stride < 1 || padding < 0 || dilation < 1 || taps < 1 || taps > INT32_MAX || input > INT32_MAX)
        return;
    int64_t travel = input + 2 * padding - (taps - 1) * dilation - 1;
    if (travel >= 0)
        *side = travel / stride + 1;
}

kiln_status kiln_conv2d_call(kiln_client *client, const kiln_tensor *x, const kiln_tensor *w,
                             const kiln_tensor *bias, const kiln_conv_options *options, const kiln_tensor *y,
                             kiln_call **call) {
    kiln_status status = typed_call_begin(client, "conv2d", call);
    if (status != KILN_OK)
        return status;
    kiln_conv_options read = set_options(*call, options);
    layout result = typed_call_check_values(*call, "y", y, 4);
    options_set_tensor(*call, "bias", bias);
    layout weights = typed_call_set_values(*call, "w", w, 4);
    layout input = typed_call_set_values(*call, "x", x, 4);
    result.dtype = input.dtype;
    result.shape[0] = input.shape[0];
    result.shape[1] = weights.shape[0];
    for (int axis = 0; axis < 2; axis++)
        find_output_side(&read, axis, input.shape[2 + axis], weights.shape[2 + axis],
                         &result.shape[2 + axis]);
    call_set_destination(*call, "y", y, &result);
    return typed_call_finish(call);
}

kiln_status kiln_conv2d_backward_call(kiln_client *client, const kiln_tensor *x, const kiln_tensor *w,
                                      const kiln_tensor *dy, const kiln_conv_options *options,
                                      const kiln_tensor *dx, const kiln_tensor *dw, const kiln_tensor *db,
                                      kiln_call **call) {
    kiln_status status = typed_call_begin(client, "conv2d_backward", call);
    if (status != KILN_OK)
        return status;
    set_options(*call, options);
    kiln_set_bool(*call, "dx", dx != NULL);
    kiln_set_bool(*call, "dw", dw || db);
    layout weights = typed_call_set_values(*call, "w", w, 4);
    typed_call_set_values(*call, "dy", dy, 4);
    layout input = typed_call_set_values(*call, "x", x, 4);
    weights.dtype = input.dtype;
    call_set_destination(*call, "dx", dx, &input);
    call_set_destination(*call, "dw", dw, &weights);
    call_set_destination(*call, "db", db,
                         &(layout){.dtype = input.dtype, .rank = 1, .shape = {weights.shape[0]}});
    return typed_call_finish(call);
}

kiln_status kiln_conv2d(kiln_client *client, const kiln_tensor *x, const kiln_tensor *w,
                        const kiln_tensor *bias, const kiln_conv_options *options, const kiln_tensor *y) {
    kiln_call *call;
    return typed_call_run_and_free(kiln_conv2d_call(client, x, w, bias, options, y, &call), &call);
}

kiln_status kiln_conv2d_backward(kiln_client *client, const kiln_tensor *x, const kiln_tensor *w,
                                 const kiln_tensor *dy, const kiln_conv_options *options,
                                 const kiln_tensor *dx, const kiln_tensor *dw, const kiln_tensor *db) {
    kiln_call *call;
    kiln_status made = kiln_conv2d_backward_call(client, x, w, dy, options, dx, dw, db, &call);
    return typed_call_run_and_free(made, &call);
}
