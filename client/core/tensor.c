#include "client/core/tensor.h"

#include "client/core/client.h"
#include "client/core/errors.h"
#include "client/remote/host_memory.h"
#include "client/remote/region.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* Beside a copy of this size, the system call that tests its source costs nothing. */
enum { ALWAYS_PROBED_BYTES = 32 << 10 };

kiln_tensor kiln_tensor_of(const void *data, kiln_dtype dtype, int32_t rank, const int64_t *shape) {
    kiln_tensor tensor = {.dtype = dtype, .rank = rank, .data = data};
    /* A missing shape becomes one that the setters refuse. */
    for (int32_t axis = 0; axis < rank && axis < KILN_MAX_RANK; axis++)
        tensor.shape[axis] = shape ? shape[axis] : -1;
    return tensor;
}

static bool copy_counts(int64_t *to, const int64_t *from, int rank, const char *name, const char *field,
                        error *err) {
    for (int axis = 0; axis < rank; axis++) {
        if (from[axis] < 0)
            return FAIL(err, KILN_BAD_ARGUMENT, "%s.%s[%d]: found %" PRId64 ", expected 0 or more", name,
                        field, axis, from[axis]);
        to[axis] = from[axis];
    }
    return true;
}

bool tensor_describe(const kiln_tensor *tensor, const char *name, descriptor *described, error *err) {
    if (!tensor)
        return FAIL(err, KILN_BAD_ARGUMENT, "%s: found NULL, expected a tensor", name);
    if ((unsigned)tensor->dtype >= DTYPE_COUNT)
        return FAIL(err, KILN_BAD_ARGUMENT, "%s.dtype: found %d, expected a kiln_dtype such as KILN_F32",
                    name, (int)tensor->dtype);
    if (tensor->rank < 0 || tensor->rank > KILN_MAX_RANK)
        return FAIL(err, KILN_BAD_ARGUMENT, "%s.rank: found %" PRId32 ", expected 0 to %d", name,
                    tensor->rank, KILN_MAX_RANK);

    *described = (descriptor){.layout = {.dtype = tensor->dtype, .rank = tensor->rank}, .data = tensor->data};
    layout *shape = &described->layout;
    if (!copy_counts(shape->shape, tensor->shape, shape->rank, name, "shape", err))
        return false;
    if (!tensor->strided)
        layout_make_contiguous(shape);
    else if (!copy_counts(shape->strides, tensor->strides, shape->rank, name, "strides", err))
        return false;
    if (!layout_span(shape, &described->span))
        return FAIL(err, KILN_BAD_ARGUMENT, "%s: the shape %s overflows, expected at most 2^62 bytes", name,
                    layout_shape_text(shape).text);
    if (!tensor->data && described->span > 0)
        return FAIL(err, KILN_BAD_ARGUMENT, "%s.data: found NULL, expected %" PRIu64 " bytes", name,
                    described->span);
    /* A stride that is never stepped may hold anything, and must not reach any arithmetic. */
    for (int axis = 0; axis < shape->rank; axis++)
        if (shape->shape[axis] < 2 || described->span == 0)
            shape->strides[axis] = 0;
    return true;
}

bool tensor_is_on_host(const kiln_client *client, const descriptor *tensor, const char *name, error *err) {
    bool worth_asking = client->handles_gpu_memory || tensor->span >= ALWAYS_PROBED_BYTES;
    if (!worth_asking || tensor->span == 0 || host_memory_is_readable(tensor->data))
        return true;
    return FAIL(err, KILN_BAD_ARGUMENT,
                "%s.data: found %p, which is in no region of this client and cannot be read; for GPU memory, "
                "call kiln_region_map_cuda first",
                name, (const void *)tensor->data);
}

/* Sending a few gaps along costs less than gathering around them. */
static uint64_t inline_bytes(const descriptor *tensor) {
    uint64_t dense = (uint64_t)layout_elements(&tensor->layout) * dtype_size(tensor->layout.dtype);
    return tensor->span <= dense + dense / 2 ? tensor->span : dense;
}

bool tensor_write_inline(writer *out, const descriptor *tensor, const char *name, error *err) {
    uint64_t bytes = inline_bytes(tensor);
    if (bytes > UINT32_MAX)
        return FAIL(
            err, KILN_TOO_LARGE,
            "%s: found %" PRIu64
            " bytes, and a copy must be under 4 GiB; put it in a region that is shared with the daemon",
            name, bytes);
    bool compact = bytes == tensor->span;
    layout sent = tensor->layout;
    if (!compact)
        layout_make_contiguous(&sent);
    char *space = descriptor_write_inline(out, &sent, (size_t)bytes);
    if (!space || bytes == 0)
        return true;
    if (compact)
        memcpy(space, tensor->data, (size_t)bytes);
    else
        layout_copy(&sent, dtype_size(sent.dtype), space, sent.strides, tensor->data, tensor->layout.strides);
    return true;
}

static void write_copy(kiln_call *call, writer *out, const char *name, const descriptor *tensor) {
    error *err = &call->setter_failure;
    /* One that is too large is refused as that, wherever it lies. */
    if (inline_bytes(tensor) > UINT32_MAX || tensor_is_on_host(call->client, tensor, name, err))
        tensor_write_inline(out, tensor, name, err);
}

static void write_reference(kiln_call *call, part_kind part, const char *name, descriptor *tensor,
                            kiln_region *region) {
    tensor->offset = (uint64_t)(tensor->data - region->data);
    if (!descriptor_fits(tensor, region->size)) {
        error_set(&call->setter_failure, KILN_BAD_ARGUMENT,
                  "%s: %" PRIu64 " bytes from offset %" PRIu64 " leave their region of %zu bytes", name,
                  tensor->span, tensor->offset, region->size);
        return;
    }
    region_use *uses = realloc(call->uses, (call->use_count + 1) * sizeof *uses);
    if (!uses) {
        error_no_memory(&call->setter_failure, "the request");
        return;
    }
    size_t value_at = call->parts[part].encoded.length;
    size_t id_at = descriptor_write_region(&call->parts[part].encoded, &tensor->layout, 0, tensor->offset);
    call->uses = uses;
    uses[call->use_count++] = (region_use){.region = region,
                                           .part = part,
                                           .name_length = strlen(name),
                                           .value_at = value_at,
                                           .id_at = id_at,
                                           .offset = tensor->offset,
                                           .layout = tensor->layout};
    region->references++;
}

static void set_tensor(kiln_call *call, part_kind part, const char *name, const kiln_tensor *tensor) {
    descriptor described;
    writer *out = call_begin_entry(call, part, name);
    if (!out || !tensor_describe(tensor, name, &described, &call->setter_failure))
        return;
    kiln_region *region = region_holding(call->client, described.data, described.span);
    if (region)
        write_reference(call, part, name, &described, region);
    else if (part == PART_PARAMETERS)
        write_copy(call, out, name, &described);
    else
        error_set(&call->setter_failure, KILN_BAD_ARGUMENT,
                  "out.%s: its data is in no region of this client; take it from kiln_region_create, or "
                  "map it with kiln_region_map_cuda",
                  name);
}

void kiln_set_tensor(kiln_call *call, const char *name, const kiln_tensor *tensor) {
    set_tensor(call, PART_PARAMETERS, name, tensor);
}

void kiln_set_output(kiln_call *call, const char *name, const kiln_tensor *tensor) {
    set_tensor(call, PART_OUTPUTS, name, tensor);
}
