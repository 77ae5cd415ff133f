#include "client/core/destination.h"

#include "client/core/errors.h"
#include "client/core/tensor.h"
#include "client/remote/region.h"

#include <stdlib.h>
#include <string.h>

static bool is_like(const layout *found, const layout *expected, kiln_status code, const char *name,
                    error *err) {
    if (found->dtype == expected->dtype && found->rank == expected->rank &&
        memcmp(found->shape, expected->shape, (size_t)found->rank * sizeof *found->shape) == 0)
        return true;
    return FAIL(err, code, "%s: found %s %s%s, expected %s %s", name, dtype_name(found->dtype),
                layout_shape_text(found).text, code == KILN_BAD_REPLY ? " in the reply" : "",
                dtype_name(expected->dtype), layout_shape_text(expected).text);
}

/* The daemon checks this for regions, and never sees other memory. */
static bool has_its_own_memory(const kiln_call *call, const char *name, const descriptor *tensor,
                               error *err) {
    if (layout_overlaps_itself(&tensor->layout))
        return FAIL(err, KILN_BAD_ARGUMENT, "%s: overlaps itself, expected an address for each element",
                    name);
    for (size_t i = 0; i < call->destination_count; i++) {
        const destination *other = &call->destinations[i];
        if (layouts_overlap(&tensor->layout, (uintptr_t)tensor->data, &other->layout, (uintptr_t)other->data))
            return FAIL(err, KILN_BAD_ARGUMENT, "%s: overlaps %s, expected memory of its own", name,
                        other->name);
    }
    return true;
}

void destination_add(kiln_call *call, const char *name, const kiln_tensor *tensor, const layout *result) {
    error *err = &call->setter_failure;
    descriptor described;
    if (!tensor || err->code != KILN_OK || !tensor_describe(tensor, name, &described, err) ||
        !is_like(&described.layout, result, KILN_BAD_ARGUMENT, name, err))
        return;
    if (region_holding(call->client, described.data, described.span)) {
        kiln_set_output(call, name, tensor);
        return;
    }
    if (!tensor_is_on_host(call->client, &described, name, err) ||
        !has_its_own_memory(call, name, &described, err))
        return;
    destination *grown = realloc(call->destinations, (call->destination_count + 1) * sizeof *grown);
    if (!grown) {
        error_no_memory(err, "the request");
        return;
    }
    call->destinations = grown;
    grown[call->destination_count++] = (destination){name, described.layout, (char *)described.data};
}

/* NULL if the reply does not hold what fits there. */
static const char *find_source(const destination *place, const reply *answer, error *err) {
    const msgpack_object *value = reply_find(answer, place->name);
    descriptor found;
    error cause;
    if (!value)
        error_set(err, KILN_BAD_REPLY, "%s: missing from the reply, expected a tensor", place->name);
    else if (!descriptor_read(value, place->name, &found, &cause))
        error_set(err, KILN_BAD_REPLY, "the reply holds a bad tensor: %s", cause.message);
    else if (found.in_region || !layout_is_contiguous(&found.layout))
        error_set(err, KILN_BAD_REPLY, "%s: expected its values in the reply, contiguous", place->name);
    else if (is_like(&found.layout, &place->layout, KILN_BAD_REPLY, place->name, err))
        return found.span > 0 ? found.data : "";
    return NULL;
}

bool destinations_fill(const kiln_call *call, const reply *answer, error *err) {
    for (size_t i = 0; i < call->destination_count; i++)
        if (!find_source(&call->destinations[i], answer, err))
            return false;
    for (size_t i = 0; i < call->destination_count; i++) {
        const destination *place = &call->destinations[i];
        const char *source = find_source(place, answer, err);
        if (source)
            layout_scatter(&place->layout, place->data, source);
    }
    return true;
}
