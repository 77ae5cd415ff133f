#include "tests/stress/fuzz/message.h"

#include "proto/frame.h"
#include "tests/stress/fuzz/fuzz.h"

size_t message_length(const uint8_t *data, size_t size) {
    frame_scanner scanner = {0};
    error unused;
    return frame_scan(&scanner, (const char *)data, size, size, &unused) == FRAME_COMPLETE ? scanner.length
                                                                                           : 0;
}

bool message_decode(const uint8_t *data, size_t size, msgpack_unpacked *decoded) {
    size_t length = message_length(data, size), offset = 0;
    if (length == 0)
        return false;
    msgpack_unpacked_init(decoded);
    REQUIRE(msgpack_unpack_next(decoded, (const char *)data, size, &offset) == MSGPACK_UNPACK_SUCCESS);
    REQUIRE(offset == length);
    return true;
}
