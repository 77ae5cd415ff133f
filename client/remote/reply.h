/* Decodes one reply, and finds values in its result. */
#ifndef KILN_CLIENT_REMOTE_REPLY_H
#define KILN_CLIENT_REMOTE_REPLY_H

#include "proto/status.h"

#include <msgpack.h>

/* All zeros is no reply. */
typedef struct reply {
    char *bytes;
    size_t length;
    msgpack_zone zone; /* the decoded values, and the copies made of them; set up if chunk_size is */
    msgpack_object *result;
} reply;

void reply_free(reply *answer);

/* Decodes `bytes`, which have passed frame_scan, and sets `outcome` to the status that they carry.
 * Returns false if they are not a reply. */
bool reply_decode(reply *answer, error *outcome);

/* Returns the value under a dotted path in the result, or NULL where it is absent or nil. */
msgpack_object *reply_find(const reply *answer, const char *path);

/* Returns where the result's encoding begins in `bytes`. */
size_t reply_result_offset(const reply *answer);

#endif
