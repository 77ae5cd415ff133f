/* Cuts the bytes from the socket into messages. */
#ifndef KILN_CLIENT_REMOTE_INBOX_H
#define KILN_CLIENT_REMOTE_INBOX_H

#include "client/remote/reply.h"
#include "proto/frame.h"
#include "proto/writer.h"

/* All zeros is an empty inbox. */
typedef struct inbox {
    writer buffer;
    size_t start; /* of the first message that has not been taken */
    frame_scanner scanner;
} inbox;

typedef enum inbox_result { INBOX_FILLED, INBOX_IDLE, INBOX_CLOSED, INBOX_NO_MEMORY } inbox_result;

void inbox_free(inbox *in);

/* Calls recv once. */
inbox_result inbox_fill(inbox *in, int connected);

/* Whether the next message is all there. */
frame_state inbox_scan(inbox *in, error *err);

/* Returns the id of the next message, complete or not, or 0 where none can be read. */
uint64_t inbox_peek_id(const inbox *in);

/* Removes a complete message. Its `bytes` are NULL if there was no memory to keep them. */
reply inbox_take(inbox *in);

#endif
