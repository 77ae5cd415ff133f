#include "client/remote/inbox.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

/* A message of up to one read's size is copied out. A longer one is read in place and takes the buffer. */
enum { READ_BYTES = 64 << 10 };

#define MAX_REPLY_BYTES ((size_t)(SIZE_MAX > UINT32_MAX ? UINT64_C(64) << 30 : SIZE_MAX / 4))

void inbox_free(inbox *in) {
    writer_free(&in->buffer);
    *in = (inbox){0};
}

inbox_result inbox_fill(inbox *in, int connected) {
    writer *buffer = &in->buffer;
    if (in->start > 0) {
        buffer->length -= in->start;
        memmove(buffer->bytes, buffer->bytes + in->start, buffer->length);
        in->start = 0;
    }
    /* The buffer grows early, for what the message has claimed and what follows its last tensor, since
     * growing a buffer that is nearly full could copy it. */
    size_t known = in->scanner.length, missing = known > buffer->length ? known - buffer->length : 0;
    size_t spare = buffer->capacity - buffer->length;
    bool must_grow = spare <= missing || buffer->capacity < READ_BYTES;
    if (must_grow && !writer_reserve(buffer, missing + READ_BYTES))
        return INBOX_NO_MEMORY;
    spare = buffer->capacity - buffer->length;

    size_t wanted = spare < missing + READ_BYTES ? spare : missing + READ_BYTES;
    ssize_t received = recv(connected, buffer->bytes + buffer->length, wanted, 0);
    if (received <= 0)
        return received < 0 && (errno == EAGAIN || errno == EINTR) ? INBOX_IDLE : INBOX_CLOSED;
    buffer->length += (size_t)received;
    return INBOX_FILLED;
}

frame_state inbox_scan(inbox *in, error *err) {
    if (in->start == in->buffer.length)
        return FRAME_INCOMPLETE;
    return frame_scan(&in->scanner, in->buffer.bytes + in->start, in->buffer.length - in->start,
                      MAX_REPLY_BYTES, err);
}

uint64_t inbox_peek_id(const inbox *in) {
    if (in->start == in->buffer.length)
        return 0;
    return frame_peek_id(in->buffer.bytes + in->start, in->buffer.length - in->start);
}

/* Gives the buffer away, and keeps what lies behind its first `length` bytes. */
static char *take_buffer(inbox *in, size_t length) {
    char *bytes = in->buffer.bytes;
    writer rest = {0};
    write_raw(&rest, bytes + length, in->buffer.length - length);
    if (rest.failed)
        return NULL;
    in->buffer = rest;
    return bytes;
}

reply inbox_take(inbox *in) {
    reply taken = {.length = in->scanner.length};
    in->scanner = (frame_scanner){0};
    if (in->start == 0 && taken.length > READ_BYTES && (taken.bytes = take_buffer(in, taken.length)))
        return taken;
    taken.bytes = malloc(taken.length);
    if (taken.bytes)
        memcpy(taken.bytes, in->buffer.bytes + in->start, taken.length);
    in->start += taken.length;
    return taken;
}
