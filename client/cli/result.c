#include "client/cli/result.h"

#include "client/cli/npy_file.h"

#include <errno.h>
#include <stdio.h>
#include <sys/stat.h>

outcome result_decode(kiln_call *call, msgpack_unpacked *result) {
    const void *bytes;
    size_t length;
    msgpack_unpacked_init(result);
    kiln_status status = kiln_result_msgpack(call, &bytes, &length);
    if (status != KILN_OK)
        return CALL_FAILURE(status);
    if (msgpack_unpack_next(result, bytes, length, NULL) != MSGPACK_UNPACK_SUCCESS)
        return FAILURE("there is no memory to decode the result's %zu bytes", length);
    if (result->data.type != MSGPACK_OBJECT_MAP)
        return FAILURE("the result is not a map; check that the socket is kilnd's");
    return SUCCEEDED;
}

bool result_tensor(const msgpack_object *value, descriptor *tensor) {
    error ignored;
    return value->type == MSGPACK_OBJECT_MAP && descriptor_read(value, "result", tensor, &ignored) &&
           !tensor->in_region && layout_is_contiguous(&tensor->layout);
}

static outcome save_tensor(msgpack_zone *zone, msgpack_object_kv *entry, const descriptor *tensor,
                           const char *folder, bool only_check) {
    const msgpack_object_str *name = &entry->key.via.str;
    if (entry->key.type != MSGPACK_OBJECT_STR || name->size == 0 || memchr(name->ptr, '/', name->size) ||
        memchr(name->ptr, '\0', name->size))
        return FAILURE("a result's name is not fit for a file; check that the socket is kilnd's");
    size_t room = strlen(folder) + name->size + sizeof "/.npy";
    char *path = msgpack_zone_malloc_no_align(zone, room);
    if (!path)
        return FAILURE("there is no memory for a file's name");
    int length = snprintf(path, room, "%s/%.*s.npy", folder, (int)name->size, name->ptr);
    if (npy_file_was_loaded(path))
        return FAILURE("--save: %s is one of the inputs, and nothing was saved; choose another folder", path);
    if (only_check)
        return SUCCEEDED;
    error err;
    if (!npy_file_save(path, &tensor->layout, tensor->data, &err))
        return FAILURE("--save: %s: %s", path, err.message);
    entry->val = (msgpack_object){.type = MSGPACK_OBJECT_STR, .via.str = {(uint32_t)length, path}};
    return SUCCEEDED;
}

static outcome save_tensors(msgpack_unpacked *result, const char *folder, bool only_check) {
    outcome status = SUCCEEDED;
    const msgpack_object_map *entries = &result->data.via.map;
    for (uint32_t i = 0; i < entries->size && status == SUCCEEDED; i++) {
        descriptor tensor;
        if (result_tensor(&entries->ptr[i].val, &tensor))
            status = save_tensor(result->zone, &entries->ptr[i], &tensor, folder, only_check);
    }
    return status;
}

outcome result_save(msgpack_unpacked *result, const char *folder) {
    if (mkdir(folder, 0777) != 0 && errno != EEXIST)
        return FAILURE("--save: the folder %s cannot be made: %s", folder, strerror(errno));
    outcome status = save_tensors(result, folder, true);
    return status == SUCCEEDED ? save_tensors(result, folder, false) : status;
}
