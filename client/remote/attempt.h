/* One submission of a call, from kiln_submit to the daemon's last word on it.
 *
 * A flight is apart from its call because it can outlast the caller's interest: a call that timed out or
 * was freed is over at once, while its request may be half written, or still running. */
#ifndef KILN_CLIENT_REMOTE_ATTEMPT_H
#define KILN_CLIENT_REMOTE_ATTEMPT_H

#include "client/core/call.h"

typedef struct flight {
    list link; /* in one of the client's four queues */
    kiln_call *call;

    /* The call as it was submitted; it can grow once the flight is abandoned. */
    size_t part_bytes[PART_COUNT];
    size_t use_count;

    uint32_t id; /* 0 until its first byte is written */
    struct flight *next_in_bucket;
    size_t written;
    uint64_t moves_seen; /* the client's count of moves when its first byte was written */

    /* Where regions work by copying, this is sent in place of the call's parts. */
    writer copy;       /* freed once it is written */
    size_t copy_bytes; /* 0 unless the request is such a copy */

    bool cancelled;
    bool abandoned;

    int losses; /* of connections that carried it */
    bool met_device_failure;
    kiln_status setback;       /* why it last came back to wait; KILN_OK if it never did */
    uint64_t give_up_at;       /* 0 unless it waits for a daemon */
    uint64_t overloaded_until; /* when it stops trying; 0 unless it has been refused as `overloaded` */
} flight;

extern const error call_cancelled;

/* NULL if the queue is empty. */
flight *flight_first(const list *queue);

size_t flight_unwritten_bytes(const flight *request);

/* Chooses what is sent, and gives it the id. May be repeated until the first byte is written. */
bool flight_prepare(flight *request, uint32_t id, error *err);

/* Queues the call. Like every function here, it does no I/O. */
bool flight_start(kiln_call *call, error *err);

/* Queues a call of the library's own, which may be NULL, and releases it. False without memory. */
bool flight_start_internal(kiln_call *call);

/* Takes it off the connection and makes it wait in `queue`. */
void flight_recall(flight *request, list *queue);

/* The one place where a flight ends. It takes `answer`, which may be NULL. */
void flight_end(flight *request, const error *outcome, reply *answer);

/* Ends it now if the daemon has seen none of it, and otherwise asks the daemon to. */
void flight_cancel(flight *request);

/* Cancels it, and finishes its call at once. Only reclaim.h makes that safe for the call's outputs. */
void flight_abandon(flight *request, const error *outcome);

#endif
