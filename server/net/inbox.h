/* An inbox holds what a connection has received: its bytes, cut into messages, and the descriptors that came
 * with them. */
#ifndef KILN_SERVER_NET_INBOX_H
#define KILN_SERVER_NET_INBOX_H

#include "proto/message_buffer.h"

enum { INBOX_DESCRIPTORS = 16 };

/* The kernel may deliver earlier bytes in the same read, so a descriptor is only known to belong to a message
 * that starts before `stream_end`. */
typedef struct passed_descriptor {
    int descriptor;
    uint64_t stream_end;
} passed_descriptor;

/* All zeros is empty. */
typedef struct inbox {
    message_buffer buffer;
    uint64_t stream_start; /* how many bytes have been taken */
    passed_descriptor passed[INBOX_DESCRIPTORS];
    size_t passed_count;
    bool lost_descriptors;
} inbox;

typedef enum inbox_event {
    INBOX_FILLED,
    INBOX_RECEIVED,
    INBOX_NOTHING,
    INBOX_END,
    INBOX_NO_MEMORY
} inbox_event;

void inbox_destroy(inbox *self);

/* These give the bytes beyond the buffer that every connection has, and what the next read would add. */
size_t inbox_extra_bytes(const inbox *self);
size_t inbox_growth(const inbox *self);

/* Reads once. INBOX_FILLED means that the read filled the buffer, so more may be waiting. */
inbox_event inbox_receive(inbox *self, int socket);

/* Removes the complete message. */
raw_message inbox_take(inbox *self);

/* Hands the oldest descriptor over to the caller, or returns -1. */
int inbox_take_descriptor(inbox *self);

/* True if a descriptor is left that no message still to come can claim. */
bool inbox_has_surplus(const inbox *self);

#endif
