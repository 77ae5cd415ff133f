#include "client/cli/schema.h"

#include "client/cli/result.h"
#include "client/cli/session.h"
#include "proto/value.h"

static msgpack_object_array list_of(const msgpack_object *map, const char *name) {
    const msgpack_object *list = result_field(map, name, MSGPACK_OBJECT_ARRAY);
    return list ? list->via.array : (msgpack_object_array){0};
}

outcome schema_find(const command_line *line, const char *method, schema *found) {
    static exchange info;
    outcome status = info.call
                         ? SUCCEEDED
                         : session_exchange(line, session_settings(line), "info", &(parameters){0}, &info);
    const msgpack_object *operators = result_field(&info.result.data, "operators", MSGPACK_OBJECT_MAP),
                         *own = result_field(operators, method, MSGPACK_OBJECT_MAP);
    *found = (schema){list_of(own, "parameters"), list_of(own, "results")};
    if (status != SUCCEEDED || operators)
        return status;
    complain_of_call(KILN_UNSUPPORTED, "this kilnd is too old to publish its operators' schemas; upgrade it");
    return FAILED;
}

bool schema_takes(const schema *method, const char *name, kiln_dtype dtype) {
    for (uint32_t i = 0; i < method->parameters.size; i++) {
        const msgpack_object *own = result_field(&method->parameters.ptr[i], "name", MSGPACK_OBJECT_STR);
        msgpack_object_array dtypes = list_of(&method->parameters.ptr[i], "dtypes");
        for (uint32_t j = 0; own && value_is_string(own, name) && j < dtypes.size; j++)
            if (value_is_string(&dtypes.ptr[j], dtype_name(dtype)))
                return true;
    }
    return false;
}
