/* Holds the bytes that a socket has delivered, and cuts them into messages. The daemon and libkiln each
 * decide how it grows and fill it. */
#ifndef KILN_PROTO_MESSAGE_BUFFER_H
#define KILN_PROTO_MESSAGE_BUFFER_H

#include "proto/frame.h"
#include "proto/writer.h"

enum { USUAL_BUFFER_BYTES = 64 << 10 };

/* All zeros is an empty buffer. */
typedef struct message_buffer {
    writer received;
    size_t start; /* of the first message that has not been taken */
    frame_scanner scanner;
} message_buffer;

typedef struct raw_message {
    char *owner; /* the allocation that holds the bytes; NULL if there was no memory for them */
    const char *bytes;
    size_t length;
} raw_message;

static inline size_t message_buffer_held(const message_buffer *self) {
    return self->received.length - self->start;
}

/* Moves the bytes that have not been taken to the front. */
void message_buffer_compact(message_buffer *self);

/* Whether the next message is all there. */
frame_state message_buffer_scan(message_buffer *self, size_t max_bytes, error *err);

/* Returns the id of the next message, complete or not, or 0 where none can be read. */
uint64_t message_buffer_peek_id(const message_buffer *self);

/* Removes a complete message. If it `is_large`, it takes the allocation with it, so that only what follows it
 * is copied. */
raw_message message_buffer_take(message_buffer *self, bool is_large);

#endif
