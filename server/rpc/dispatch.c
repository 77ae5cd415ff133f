#include "server/rpc/dispatch.h"

#include "proto/value.h"

#include <stdlib.h>
#include <unistd.h>

enum { TYPE, ID, METHOD, PARAMS, PART_COUNT };
enum { NOTIFICATION = 2, NOTIFIED_METHOD = 1, NOTIFICATION_PARTS = 3 };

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

static bool call_method(dispatcher *self, const msgpack_object *parts, invocation *asked, error *err) {
    const msgpack_object *name = &parts[METHOD];
    const op *served = engine_find_op(name->via.str.ptr, name->via.str.size);
    const builtin *own = self->builtins;
    while (!served && own->name && !value_is_string(name, own->name))
        own++;
    unsigned flags = served ? 0 : own->flags;
    asked->method = served ? served->name : own->name;
    if (flags & METHOD_TAKES_DESCRIPTOR)
        asked->descriptor = inbox_take_descriptor(&asked->from->in);

    if (!read_params(parts, asked, err))
        return false;
    if (asked->from->set->draining && !(flags & METHOD_WHILE_DRAINING)) {
        *err = shutting_down;
        return false;
    }
    if (served)
        return admission_admit(self->admission, asked, served, err);
    if (!own->name) {
        error_unknown_method(err, name->via.str.ptr, name->via.str.size);
        return false;
    }
    if ((flags & METHOD_NO_PARAMS) && !value_match_keys(asked->params, own->name, NULL, 0, NULL, err))
        return false;
    admission_flush(self->admission);
    return own->call(own->module, asked, err);
}

/* MessagePack-RPC forbids a reply to a notification, and no method is of use without one. So it is dropped,
 * with any descriptor that it brings. */
static bool drop_notification(const msgpack_object *whole, invocation *asked) {
    const msgpack_object *parts = whole->via.array.ptr;
    if (whole->type != MSGPACK_OBJECT_ARRAY || whole->via.array.size != NOTIFICATION_PARTS ||
        parts[TYPE].type != MSGPACK_OBJECT_POSITIVE_INTEGER || parts[TYPE].via.u64 != NOTIFICATION)
        return false;
    if (value_is_string(&parts[NOTIFIED_METHOD], "region.map"))
        asked->descriptor = inbox_take_descriptor(&asked->from->in);
    static const error unserved = {KILN_BAD_REQUEST, "it sent a notification, and only requests are served"};
    peers_log_refusal(&asked->from->set->peers, &asked->from->account, &unserved);
    return true;
}

static bool decode(const raw_message *received, msgpack_zone *zone, msgpack_object *whole, error *err) {
    size_t offset = 0;
    if (received->owner &&
        msgpack_unpack(received->bytes, received->length, &offset, zone, whole) == MSGPACK_UNPACK_SUCCESS)
        return true;
    return FAIL(err, KILN_OUT_OF_MEMORY, "there is no memory to decode a message of %zu bytes",
                received->length);
}

void dispatch(dispatcher *self, connection *from) {
    invocation asked = {.from = from, .id = message_buffer_peek_id(&from->in.buffer), .descriptor = -1};
    asked.message = inbox_take(&from->in);
    from->set->requests++;

    msgpack_object whole;
    error err;
    if (!decode(&asked.message, &self->zone, &whole, &err) ||
        !(drop_notification(&whole, &asked) ||
          (check_envelope(&whole, &err) && call_method(self, whole.via.array.ptr, &asked, &err))))
        connection_refuse(from, asked.id, asked.method, &err);
    else if (asked.reply.length > 0 || asked.reply.failed)
        connection_reply(from, &asked.reply);
    metrics_count_request(from->set->metrics, asked.method);
    msgpack_zone_clear(&self->zone);
    free(asked.message.owner);
    if (asked.descriptor >= 0)
        close(asked.descriptor);
}
