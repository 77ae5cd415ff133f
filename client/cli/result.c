#include "client/cli/result.h"

#include "proto/value.h"

outcome result_decode(kiln_call *call, msgpack_unpacked *result) {
    const void *bytes;
    size_t length;
    kiln_status status = kiln_result_msgpack(call, &bytes, &length);
    if (status != KILN_OK)
        return CALL_FAILURE(status);
    if (msgpack_unpack_next(result, bytes, length, NULL) != MSGPACK_UNPACK_SUCCESS)
        return FAILURE("there is no memory to decode the result's %zu bytes", length);
    if (result->data.type != MSGPACK_OBJECT_MAP)
        return FAILURE("the result is not a map; check that the socket is kilnd's");
    return SUCCEEDED;
}

const msgpack_object *result_field(const msgpack_object *map, const char *name, msgpack_object_type type) {
    for (uint32_t i = 0; map && map->type == MSGPACK_OBJECT_MAP && i < map->via.map.size; i++)
        if (value_is_string(&map->via.map.ptr[i].key, name) && map->via.map.ptr[i].val.type == type)
            return &map->via.map.ptr[i].val;
    return NULL;
}

bool result_tensor(const msgpack_object *value, descriptor *tensor) {
    error ignored;
    return value->type == MSGPACK_OBJECT_MAP && descriptor_read(value, "result", false, tensor, &ignored) &&
           !tensor->in_region && layout_is_contiguous(&tensor->layout);
}
