#include "server/rpc/dispatch.h"

#include "proto/value.h"
#include "server/rpc/admission.h"
#include "server/rpc/health.h"
#include "server/rpc/mappings.h"
#include "server/rpc/schema.h"
#include "server/rpc/status_methods.h"
#include "server/server.h"

#include <stdlib.h>
#include <unistd.h>

static const builtin builtins[] = {
    {"info", method_info, false},
    {"stats", method_stats, false},
    {"metrics", method_metrics, false},
    {"tuning", method_tuning, false},
    {"health", method_health, false},
    {"cancel", method_cancel, false},
    {"region.map", method_map, true},
    {"region.map_cuda", method_map_cuda, false},
    {"region.unmap", method_unmap, false},
    {"plan", method_plan, false},
    {NULL, NULL, false},
};

const error shutting_down = {KILN_SHUTTING_DOWN,
                             "the daemon is shutting down; the request may be sent again"};

enum { TYPE, ID, METHOD, PARAMS, PART_COUNT };

const char *method_name(size_t index) {
    size_t operators = 0;
    while (op_registry[operators])
        operators++;
    return index < operators ? op_registry[index]->name : builtins[index - operators].name;
}

static bool refuse_part(const char *part, const msgpack_object *found, const char *expected, error *err) {
    return FAIL(err, KILN_BAD_REQUEST, "%s: found %s, expected %s", part, value_text(found).text, expected);
}

static bool check_envelope(const msgpack_object *whole, error *err) {
    if (whole->type != MSGPACK_OBJECT_ARRAY || whole->via.array.size != PART_COUNT)
        return refuse_part("the message", whole, "[0, id, method, [params]]", err);
    const msgpack_object *parts = whole->via.array.ptr;
    if (parts[METHOD].type != MSGPACK_OBJECT_STR)
        return refuse_part("the method", &parts[METHOD], "a string", err);
    return true;
}

static bool read_params(const msgpack_object *parts, invocation *asked, error *err) {
    static const msgpack_object no_params = {.type = MSGPACK_OBJECT_MAP};
    if (parts[TYPE].type != MSGPACK_OBJECT_POSITIVE_INTEGER || parts[TYPE].via.u64 != 0)
        return refuse_part("the message's type", &parts[TYPE], "0", err);
    if (parts[ID].type != MSGPACK_OBJECT_POSITIVE_INTEGER)
        return refuse_part("the id", &parts[ID], "an integer that is not negative", err);
    const msgpack_object *list = &parts[PARAMS];
    if (list->type != MSGPACK_OBJECT_ARRAY || list->via.array.size > 1)
        return refuse_part("params", list, "an array that is empty or holds one map", err);
    bool none = list->via.array.size == 0 || list->via.array.ptr[0].type == MSGPACK_OBJECT_NIL;
    asked->params = none ? &no_params : &list->via.array.ptr[0];
    return asked->params->type == MSGPACK_OBJECT_MAP || refuse_part("params", asked->params, "a map", err);
}

static bool call_method(const msgpack_object *parts, invocation *asked, error *err) {
    const msgpack_object *name = &parts[METHOD];
    const op *const *served = op_registry;
    const builtin *own = builtins;
    while (*served && !value_is_string(name, (*served)->name))
        served++;
    while (own->name && !value_is_string(name, own->name))
        own++;
    asked->method = *served ? (*served)->name : own->name;
    if (own->takes_descriptor)
        asked->descriptor = inbox_take_descriptor(&asked->from->in);

    if (!read_params(parts, asked, err))
        return false;
    /* These two only hasten the end of what was admitted. */
    if (asked->from->server->draining && own->call != method_cancel && own->call != method_unmap) {
        *err = shutting_down;
        return false;
    }
    if (*served)
        return admission_admit(asked, *served, err);
    if (own->call)
        return own->call(asked, err);
    return FAIL(err, KILN_UNKNOWN_METHOD, "there is no method %s; info lists the methods",
                strbuf_quote(name->via.str.ptr, name->via.str.size).text);
}

static bool decode(const message *received, msgpack_zone *zone, msgpack_object *whole, error *err) {
    size_t offset = 0;
    if (received->owner &&
        msgpack_unpack(received->bytes, received->length, &offset, zone, whole) == MSGPACK_UNPACK_SUCCESS)
        return true;
    return FAIL(err, KILN_OUT_OF_MEMORY, "there is no memory to decode a message of %zu bytes",
                received->length);
}

void dispatch(connection *from) {
    invocation asked = {.from = from, .id = inbox_peek_id(&from->in), .descriptor = -1};
    asked.message = inbox_take(&from->in);
    from->server->requests++;

    msgpack_object whole;
    error err;
    if (!decode(&asked.message, &from->server->zone, &whole, &err) || !check_envelope(&whole, &err) ||
        !call_method(whole.via.array.ptr, &asked, &err))
        connection_refuse(from, asked.id, asked.method, &err);
    metrics_count_request(from->server->metrics, asked.method);
    msgpack_zone_clear(&from->server->zone);
    free(asked.message.owner);
    if (asked.descriptor >= 0)
        close(asked.descriptor);
}
