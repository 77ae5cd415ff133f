/* Finds where a MessagePack message ends in a byte stream, without allocating.
 *
 * msgpack-c reserves memory for the length that an array claims, so five bytes can cost it 512 MiB.
 * Only a message that has passed this scan is handed to it. */
#ifndef KILN_PROTO_FRAME_H
#define KILN_PROTO_FRAME_H

#include "proto/status.h"

#include <stdint.h>

enum { FRAME_MAX_DEPTH = 16, FRAME_MAX_VALUES = 1 << 18 };

/* All zeros at the start of a message. */
typedef struct frame_scanner {
    size_t length; /* bytes that the message is known to take; all of them once it is complete */
    size_t values; /* values claimed by the containers seen so far */
    int depth;
    uint32_t left[FRAME_MAX_DEPTH]; /* values still to come in each open container */
} frame_scanner;

typedef enum frame_state { FRAME_COMPLETE, FRAME_INCOMPLETE, FRAME_REFUSED } frame_state;

/* Goes on scanning the message that starts at `bytes`, of which `available` have arrived.
 * After FRAME_REFUSED the stream is lost: the next message cannot be found. */
frame_state frame_scan(frame_scanner *scanner, const char *bytes, size_t available, size_t max_bytes,
                       error *err);

/* The id of a request or reply from its first bytes, or 0 where none can be read. */
uint64_t frame_peek_id(const char *bytes, size_t available);

#endif
