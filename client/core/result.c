/* Reads a finished call's result. Nothing in a reply is trusted. */
#include "client/core/call.h"
#include "client/core/errors.h"
#include "client/remote/region.h"
#include "proto/descriptor.h"
#include "proto/value.h"

#include <inttypes.h>
#include <string.h>

static bool has_result(const kiln_call *call, error *err) {
    if (call->state == CALL_NEW)
        return FAIL(err, KILN_BAD_ARGUMENT, "the call has no result yet; run or submit it first");
    if (call->state == CALL_IN_FLIGHT)
        return FAIL(err, KILN_PENDING, "the call is still in flight; wait for it first");
    if (call->outcome.code != KILN_OK)
        *err = call->outcome;
    return call->outcome.code == KILN_OK;
}

static msgpack_object *find(const kiln_call *call, const char *name, error *err) {
    if (!has_result(call, err))
        return NULL;
    msgpack_object *value = reply_find(&call->answer, name);
    if (!value)
        error_set(err, KILN_BAD_ARGUMENT, "%s: the result holds no such value", name);
    return value;
}

static kiln_status report_wrong_type(const msgpack_object *value, const char *name, const char *expected) {
    value_refuse(value, name, NULL, expected, thread_error());
    return KILN_BAD_ARGUMENT;
}

/* An aligned copy with a NUL behind it, which lives as long as the reply. */
static const char *copy_for_caller(kiln_call *call, const char *bytes, size_t length, error *err) {
    enum { ALIGNMENT = sizeof(uint64_t) };
    char *copy = msgpack_zone_malloc_no_align(&call->answer.zone, length + ALIGNMENT);
    if (!copy) {
        error_no_memory(err, "a result");
        return NULL;
    }
    copy += -(uintptr_t)copy % ALIGNMENT;
    memcpy(copy, bytes, length);
    copy[length] = '\0';
    return copy;
}

static const char *inline_data(kiln_call *call, msgpack_object *value, const descriptor *tensor, error *err) {
    if ((uintptr_t)tensor->data % dtype_size(tensor->layout.dtype) == 0)
        return tensor->data;
    /* The decoded value is pointed at the copy, so that asking again copies nothing. */
    msgpack_object_kv *field = value->via.map.ptr;
    while (!value_is_string(&field->key, "data"))
        field++;
    msgpack_object_bin *data = &field->val.via.bin;
    const char *copy = copy_for_caller(call, data->ptr, data->size, err);
    if (copy)
        data->ptr = copy;
    return copy;
}

static const char *region_data(const kiln_call *call, const char *name, const descriptor *tensor,
                               error *err) {
    for (size_t i = 0; i < call->use_count; i++) {
        const region_use *use = &call->uses[i];
        if (use->part == PART_OUTPUTS && use->sent_id == tensor->region &&
            descriptor_fits(tensor, use->region->size))
            return use->region->data + tensor->offset;
    }
    error_set(err, KILN_BAD_REPLY,
              "%s: the reply puts %" PRIu64 " bytes at offset %" PRIu64 " of region %" PRIu64
              ", outside the regions of the call's outputs",
              name, tensor->span, tensor->offset, tensor->region);
    return NULL;
}

kiln_status kiln_result_tensor(kiln_call *call, const char *name, kiln_tensor *tensor) {
    if (!call || !name || !tensor)
        return REPORT_NULL("call, name and tensor");
    error err;
    msgpack_object *value = find(call, name, &err);
    if (!value)
        return report(&err);
    if (value->type != MSGPACK_OBJECT_MAP)
        return report_wrong_type(value, name, "a tensor");
    descriptor found;
    if (!descriptor_read(value, name, &found, &err))
        return REPORT(KILN_BAD_REPLY, "the reply holds a bad tensor: %s", err.message);
    const char *data =
        found.in_region ? region_data(call, name, &found, &err) : inline_data(call, value, &found, &err);
    if (!data)
        return report(&err);

    layout *shape = &found.layout;
    *tensor = kiln_tensor_of(data, shape->dtype, shape->rank, shape->shape);
    tensor->strided = !layout_is_contiguous(shape);
    if (!tensor->strided)
        layout_make_contiguous(shape);
    memcpy(tensor->strides, shape->strides, sizeof tensor->strides);
    return KILN_OK;
}

kiln_status kiln_result_int(kiln_call *call, const char *name, int64_t *value) {
    if (!call || !name || !value)
        return REPORT_NULL("call, name and value");
    error err;
    const msgpack_object *found = find(call, name, &err);
    if (!found)
        return report(&err);
    return value_as_int(found, value) ? KILN_OK : report_wrong_type(found, name, "a 64-bit integer");
}

kiln_status kiln_result_string(kiln_call *call, const char *name, const char **value) {
    if (!call || !name || !value)
        return REPORT_NULL("call, name and value");
    error err;
    msgpack_object *found = find(call, name, &err);
    if (!found)
        return report(&err);
    if (found->type != MSGPACK_OBJECT_STR)
        return report_wrong_type(found, name, "a string");

    msgpack_object_str *text = &found->via.str;
    bool lacks_terminator = (uintptr_t)text->ptr - (uintptr_t)call->answer.bytes <= call->answer.length;
    if (text->size > 0 && lacks_terminator) {
        const char *copy = copy_for_caller(call, text->ptr, text->size, &err);
        if (!copy)
            return report(&err);
        text->ptr = copy;
    }
    *value = text->size > 0 ? text->ptr : "";
    return KILN_OK;
}

kiln_status kiln_result_msgpack(kiln_call *call, const void **bytes, size_t *length) {
    if (!call || !bytes || !length)
        return REPORT_NULL("call, bytes and length");
    error err;
    if (!has_result(call, &err))
        return report(&err);
    size_t offset = reply_result_offset(&call->answer);
    *bytes = call->answer.bytes + offset;
    *length = call->answer.length - offset;
    return KILN_OK;
}
