/* Backs off from a daemon that answers `overloaded`. The whole client pauses, not one call. */
#ifndef KILN_CLIENT_REMOTE_OVERLOAD_H
#define KILN_CLIENT_REMOTE_OVERLOAD_H

#include "client/remote/state.h"

/* Returns a duration below `limit` that differs among clients, by hashing the moment. */
static inline uint64_t overload_jitter(uint64_t now, uint64_t limit) {
    return (now * UINT64_C(0x9e3779b97f4a7c15) >> 32) % limit;
}

/* Starts a pause, longer than the last one, unless one is under way. */
void overload_back_off(remote_client *client);

/* Whether the client's calls have to wait. Ends a pause whose time is up. */
static inline bool overload_is_pausing(remote_client *client) {
    if (client->resume_at != 0 && now_ns() >= client->resume_at)
        client->resume_at = 0;
    return client->resume_at != 0;
}

/* Whether a refused attempt may be sent again, which it may for reconnect_ms from its first refusal. */
bool overload_may_retry(attempt *request);

#endif
