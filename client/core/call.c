/* Makes calls, sets their parameters and runs them, through their client's transport. */
#include "client/core/transport.h"

kiln_status kiln_call_create(kiln_client *client, const char *method, kiln_call **call) {
    if (call)
        *call = NULL;
    if (!client || !method || !call)
        return REPORT_NULL("client, method and call");
    if (!client_is_usable(client))
        return thread_error()->code;
    *call = client->transport->call_create(client, method);
    return *call ? KILN_OK : REPORT_NO_MEMORY("a call");
}

void kiln_call_free(kiln_call *call) {
    if (call)
        call->client->transport->call_free(call);
}

void kiln_call_set_context(kiln_call *call, void *context) {
    if (call)
        call->context = context;
}

void *kiln_call_context(const kiln_call *call) {
    return call ? call->context : NULL;
}

/* ---- Parameters ---- */

static inline bool may_set(kiln_call *call, const char *name) {
    if (!call || call->setter_failure.code != KILN_OK)
        return false;
    if (!name)
        return FAIL(&call->setter_failure, KILN_BAD_ARGUMENT, "a parameter's name must not be NULL");
    return call->state != CALL_IN_FLIGHT ||
           FAIL(&call->setter_failure, KILN_BAD_ARGUMENT,
                "%s: set while the call was in flight; wait for it first", name);
}

static inline void set(kiln_call *call, const char *name, const call_value *value) {
    if (may_set(call, name))
        call->client->transport->set(call, name, value, &call->setter_failure);
}

void kiln_set_bool(kiln_call *call, const char *name, bool value) {
    set(call, name, &(call_value){VALUE_BOOL, .integers = {value}});
}

void kiln_set_int(kiln_call *call, const char *name, int64_t value) {
    set(call, name, &(call_value){VALUE_INT, .integers = {value}});
}

void kiln_set_int_pair(kiln_call *call, const char *name, int64_t first, int64_t second) {
    set(call, name, &(call_value){VALUE_INT_PAIR, .integers = {first, second}});
}

void kiln_set_float(kiln_call *call, const char *name, double value) {
    set(call, name, &(call_value){VALUE_FLOAT, .real = value});
}

void kiln_set_string(kiln_call *call, const char *name, const char *value) {
    if (!value && may_set(call, name))
        error_set(&call->setter_failure, KILN_BAD_ARGUMENT, "%s: found NULL, expected a string", name);
    set(call, name, &(call_value){VALUE_STRING, .bytes = value});
}

void kiln_set_bytes(kiln_call *call, const char *name, const void *bytes, size_t length) {
    if (!bytes && length > 0 && may_set(call, name))
        error_set(&call->setter_failure, KILN_BAD_ARGUMENT, "%s: found NULL, expected %zu bytes", name,
                  length);
    set(call, name, &(call_value){VALUE_BYTES, .bytes = bytes, .length = length});
}

static void set_tensor(kiln_call *call, value_kind kind, const char *name, const kiln_tensor *tensor,
                       const layout *expected) {
    tensor_view view;
    if (may_set(call, name) && tensor_describe(tensor, name, &view, &call->setter_failure) &&
        (!expected || tensor_is_like(&view.layout, expected, KILN_BAD_ARGUMENT, name, &call->setter_failure)))
        call->client->transport->set(call, name, &(call_value){kind, .tensor = &view}, &call->setter_failure);
}

void kiln_set_tensor(kiln_call *call, const char *name, const kiln_tensor *tensor) {
    set_tensor(call, VALUE_TENSOR, name, tensor, NULL);
}

void kiln_set_output(kiln_call *call, const char *name, const kiln_tensor *tensor) {
    set_tensor(call, VALUE_OUTPUT, name, tensor, NULL);
}

void call_set_destination(kiln_call *call, const char *name, const kiln_tensor *tensor,
                          const layout *result) {
    if (tensor)
        set_tensor(call, VALUE_DESTINATION, name, tensor, result);
}

/* ---- Running ---- */

static kiln_status check_startable(const kiln_call *call) {
    if (!client_is_usable(call->client))
        return thread_error()->code;
    if (call->state == CALL_IN_FLIGHT)
        return REPORT(KILN_BAD_ARGUMENT,
                      "the call is already in flight; wait for it before submitting it again");
    return report(&call->setter_failure);
}

kiln_status kiln_submit(kiln_call *call) {
    kiln_status status = call ? check_startable(call) : REPORT_NULL("call");
    return status == KILN_OK ? call->client->transport->submit(call) : status;
}

kiln_status kiln_run(kiln_call *call) {
    kiln_status status = call ? check_startable(call) : REPORT_NULL("call");
    return status == KILN_OK ? call->client->transport->run(call) : status;
}

kiln_status kiln_wait(kiln_call *call, int32_t timeout_ms) {
    if (!call)
        return REPORT_NULL("call");
    if (call->state == CALL_NEW)
        return REPORT(KILN_BAD_ARGUMENT, "the call has not been submitted; call kiln_submit first");
    if (call->state == CALL_IN_FLIGHT && !client_is_usable(call->client))
        return thread_error()->code;
    return call->client->transport->wait(call, timeout_ms);
}

void kiln_cancel(kiln_call *call) {
    if (call && call->state == CALL_IN_FLIGHT)
        call->client->transport->cancel(call);
}

/* ---- Results ---- */

static kiln_status get(kiln_call *call, const char *name, call_value *value) {
    if (call->state == CALL_NEW)
        return REPORT(KILN_BAD_ARGUMENT, "the call has no result yet; run or submit it first");
    if (call->state == CALL_IN_FLIGHT)
        return REPORT(KILN_PENDING, "the call is still in flight; wait for it first");
    if (call->outcome.code != KILN_OK)
        return report(&call->outcome);
    error err;
    return call->client->transport->get(call, name, value, &err) ? KILN_OK : report(&err);
}

kiln_status kiln_result_tensor(kiln_call *call, const char *name, kiln_tensor *tensor) {
    if (!call || !name || !tensor)
        return REPORT_NULL("call, name and tensor");
    tensor_view found;
    kiln_status status = get(call, name, &(call_value){VALUE_TENSOR, .tensor = &found});
    if (status == KILN_OK)
        tensor_export(&found, tensor);
    return status;
}

kiln_status kiln_result_int(kiln_call *call, const char *name, int64_t *value) {
    call_value found = {.kind = VALUE_INT};
    kiln_status status =
        call && name && value ? get(call, name, &found) : REPORT_NULL("call, name and value");
    if (status == KILN_OK)
        *value = found.integers[0];
    return status;
}

kiln_status kiln_result_string(kiln_call *call, const char *name, const char **value) {
    call_value found = {.kind = VALUE_STRING};
    kiln_status status =
        call && name && value ? get(call, name, &found) : REPORT_NULL("call, name and value");
    if (status == KILN_OK)
        *value = found.bytes;
    return status;
}

kiln_status kiln_result_msgpack(kiln_call *call, const void **bytes, size_t *length) {
    call_value found = {.kind = VALUE_BYTES};
    kiln_status status =
        call && bytes && length ? get(call, "", &found) : REPORT_NULL("call, bytes and length");
    if (status == KILN_OK) {
        *bytes = found.bytes;
        *length = found.length;
    }
    return status;
}
