/* The framing agrees with msgpack-c, keeps its limits, and does not depend on how the bytes arrive. */
#include "proto/frame.h"
#include "proto/writer.h"
#include "tests/stress/fuzz/fuzz.h"
#include "tests/stress/fuzz/message.h"

#include <sanitizer/asan_interface.h>
#include <stdlib.h>

enum { MAX_MESSAGE_BYTES = 1024 };

static int depth_of(const msgpack_object *value, size_t *values) {
    bool is_map = value->type == MSGPACK_OBJECT_MAP;
    size_t count = is_map ? 2 * (size_t)value->via.map.size : 0;
    if (value->type == MSGPACK_OBJECT_ARRAY)
        count = value->via.array.size;
    *values += count;
    int deepest = 0;
    for (size_t i = 0; i < count; i++) {
        const msgpack_object *item = !is_map ? &value->via.array.ptr[i]
                                     : i % 2 ? &value->via.map.ptr[i / 2].val
                                             : &value->via.map.ptr[i / 2].key;
        int depth = 1 + depth_of(item, values);
        deepest = depth > deepest ? depth : deepest;
    }
    return deepest;
}

static uint64_t id_of(const msgpack_object *whole) {
    if (whole->type != MSGPACK_OBJECT_ARRAY || whole->via.array.size < 2)
        return 0;
    const msgpack_object *parts = whole->via.array.ptr;
    bool readable =
        parts[0].type == MSGPACK_OBJECT_POSITIVE_INTEGER && parts[1].type == MSGPACK_OBJECT_POSITIVE_INTEGER;
    return readable ? parts[1].via.u64 : 0;
}

static void check_complete(const uint8_t *data, const frame_scanner *scanner) {
    msgpack_unpacked decoded;
    size_t values = 0;
    REQUIRE(scanner->length <= MAX_MESSAGE_BYTES && message_decode(data, scanner->length, &decoded));
    REQUIRE(depth_of(&decoded.data, &values) <= FRAME_MAX_DEPTH && values == scanner->values);
    REQUIRE(frame_peek_id((const char *)data, scanner->length) == id_of(&decoded.data));
    msgpack_unpacked_destroy(&decoded);
}

/* The scan has bounded what these bytes claim, so msgpack-c can be asked. */
static void check_incomplete(const uint8_t *data, size_t size) {
    msgpack_unpacked decoded;
    msgpack_unpacked_init(&decoded);
    size_t offset = 0;
    REQUIRE(msgpack_unpack_next(&decoded, (const char *)data, size, &offset) == MSGPACK_UNPACK_CONTINUE);
    msgpack_unpacked_destroy(&decoded);
}

/* Bytes that have not arrived are poisoned. */
static frame_state scan_byte_by_byte(const uint8_t *data, size_t size, frame_scanner *scanner, error *err) {
    char *bytes = exact_copy(data, size);
    ASAN_POISON_MEMORY_REGION(bytes, size);
    uint64_t id = frame_peek_id((const char *)data, size);
    frame_state state = FRAME_INCOMPLETE;
    for (size_t arrived = 1; arrived <= size && state == FRAME_INCOMPLETE; arrived++) {
        ASAN_UNPOISON_MEMORY_REGION(bytes + arrived - 1, 1);
        state = frame_scan(scanner, bytes, arrived, MAX_MESSAGE_BYTES, err);
        REQUIRE(state != FRAME_COMPLETE || scanner->length == arrived);
        uint64_t early_id = frame_peek_id(bytes, arrived);
        REQUIRE(early_id == 0 || early_id == id);
    }
    free(bytes);
    return state;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    frame_scanner at_once = {0}, slowly = {0};
    error err, slow_err;
    frame_state state = frame_scan(&at_once, (const char *)data, size, MAX_MESSAGE_BYTES, &err);
    REQUIRE(scan_byte_by_byte(data, size, &slowly, &slow_err) == state && slowly.length == at_once.length);
    if (state == FRAME_COMPLETE) {
        check_complete(data, &at_once);
    } else if (state == FRAME_INCOMPLETE) {
        REQUIRE(at_once.length <= MAX_MESSAGE_BYTES && at_once.values <= FRAME_MAX_VALUES);
        check_incomplete(data, size);
    } else {
        require_clean_error(&err);
        REQUIRE(err.code == KILN_TOO_LARGE || (err.code == KILN_BAD_REQUEST && data[at_once.length] == 0xc1));
        REQUIRE(strcmp(err.message, slow_err.message) == 0);
    }
    return 0;
}

void make_seeds(void) {
    for (int depth = 0; depth <= FRAME_MAX_DEPTH; depth += 2) {
        writer out = {0};
        write_array(&out, 4);
        write_uint(&out, 0);
        write_uint(&out, UINT64_C(1) << 3 * depth);
        write_string(&out, "nms");
        for (int level = 0; level < depth; level++)
            write_array(&out, 1);
        write_map(&out, 1);
        write_float(&out, 0.5);
        write_bin(&out, "data", 4);
        save_seed(out.bytes, out.length);
        writer_free(&out);
    }
}
