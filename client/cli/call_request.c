#include "client/cli/call_request.h"

#include "client/cli/nms_request.h"

#include <string.h>

static const char *const losses[] = {"ctc_loss", "ctc_align", "rnnt_loss", "rnnt_simple_loss", NULL};
static const char *const layers[] = {"radon",  "backproject",     "fbp", "fbp_adjoint",
                                     "conv2d", "conv2d_backward", NULL};

static bool is_among(const char *name, const char *const *names) {
    while (*names && strcmp(*names, name) != 0)
        names++;
    return *names != NULL;
}

array_need call_request_need(const char *method, const char *name) {
    static const char *const values[] = {"logits", "am", "lm", "grad_scale", "image", "sinogram",
                                         "angles", "x",  "w",  "bias",       "dy",    NULL};
    static const char *const labels[] = {"labels", "input_lengths", "label_lengths", "starts", NULL};
    if (strcmp(method, "nms") == 0)
        return nms_request_need(name);
    if (!is_among(method, losses) && !is_among(method, layers))
        return NEED_EITHER;
    return is_among(name, values) ? NEED_VALUES : is_among(name, labels) ? NEED_LABELS : NEED_EITHER;
}

static bool is_f64(const parameters *request, const char *name) {
    const array *tensor = parameters_tensor(request, name);
    return tensor && tensor->layout.dtype == KILN_F64;
}

static bool is_true(const parameter *flag) {
    if (flag && flag->kind == PARAMETER_TENSOR)
        return array_value(&flag->tensor, 0) == 1;
    return flag && flag->kind == PARAMETER_BOOL && flag->integer;
}

static outcome widen(const char *name, array *tensor) {
    error err;
    return array_widen(tensor, &err) ? SUCCEEDED : FAILURE("%s: %s", name, err.message);
}

static outcome finish_loss(parameters *request) {
    const array *logits = parameters_tensor(request, "logits");
    if (logits && logits->was_integers && is_true(parameters_find(request, "normalized")))
        return FAILURE("logits: found integers beside normalized, expected log-probabilities as floats");
    array *scales = parameters_tensor(request, "grad_scale");
    return scales && scales->layout.dtype == KILN_F16 ? widen("grad_scale", scales) : SUCCEEDED;
}

/* A convolution's results have the type of x, so integers there become f64 if another operand is. */
static outcome finish_layer(parameters *request) {
    array *x = parameters_tensor(request, "x");
    bool has_f64 = is_f64(request, "w") || is_f64(request, "bias") || is_f64(request, "dy");
    return x && x->was_integers && has_f64 ? widen("x", x) : SUCCEEDED;
}

outcome call_request_finish(const char *method, parameters *request) {
    if (is_among(method, losses))
        return finish_loss(request);
    return is_among(method, layers) ? finish_layer(request) : SUCCEEDED;
}
