#include "server/net/reply.h"

enum { RESPONSE = 1 };

static void begin(writer *out, uint64_t id) {
    write_array(out, 4);
    write_uint(out, RESPONSE);
    write_uint(out, id);
}

void reply_begin_result(writer *out, uint64_t id, size_t fields) {
    begin(out, id);
    write_nil(out);
    write_map(out, fields);
}

void reply_error(writer *out, uint64_t id, const error *err) {
    begin(out, id);
    write_map(out, 2);
    write_string_field(out, "code", status_name(err->code));
    write_string_field(out, "message", err->message);
    write_nil(out);
}
