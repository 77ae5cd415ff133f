#include "client/api/typed_call.h"

#include "client/core/errors.h"
#include "client/core/tensor.h"

kiln_status typed_call_begin(kiln_client *client, const char *method, kiln_call **call) {
    if (call)
        *call = NULL;
    if (!client || !call)
        return REPORT(KILN_BAD_ARGUMENT, "kiln_%s: %s must not be NULL", method, client ? "call" : "client");
    return kiln_call_create(client, method, call);
}

layout typed_call_check_values(kiln_call *call, const char *name, const kiln_tensor *tensor, int rank) {
    error *err = &call->setter_failure;
    descriptor values = {0};
    if (err->code != KILN_OK || !tensor_describe(tensor, name, &values, err))
        return values.layout;
    if (values.layout.rank != rank)
        error_set(err, KILN_BAD_ARGUMENT, "%s: found the shape %s, expected %d dimensions", name,
                  layout_shape_text(&values.layout).text, rank);
    else if (tensor->dtype == KILN_I32 || tensor->dtype == KILN_I64)
        error_set(err, KILN_BAD_ARGUMENT, "%s: found %s, expected f16, bf16, f32 or f64", name,
                  dtype_name(tensor->dtype));
    return values.layout;
}

layout typed_call_set_values(kiln_call *call, const char *name, const kiln_tensor *tensor, int rank) {
    layout values = typed_call_check_values(call, name, tensor, rank);
    kiln_set_tensor(call, name, tensor);
    return values;
}

kiln_status typed_call_finish(kiln_call **call) {
    error err;
    if (call_is_well_formed(*call, &err))
        return KILN_OK;
    kiln_call_free(*call);
    *call = NULL;
    return report(&err);
}

kiln_status typed_call_run_and_free(kiln_status made, kiln_call **call) {
    kiln_status status = made == KILN_OK ? kiln_run(*call) : made;
    kiln_call_free(*call);
    return status;
}
