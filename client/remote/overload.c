#include "client/remote/overload.h"

#define FIRST_PAUSE (2 * MILLISECOND_NS)
#define MAX_PAUSE (256 * MILLISECOND_NS)

void overload_back_off(remote_client *client) {
    if (overload_is_pausing(client))
        return;
    uint64_t now = now_ns(), pause = client->overload_pause ? 2 * client->overload_pause : FIRST_PAUSE;
    client->overload_pause = pause < MAX_PAUSE ? pause : MAX_PAUSE;
    /* Clients that were refused together must not come back together. */
    uint64_t half = client->overload_pause / 2;
    client->resume_at = now + half + overload_jitter(now, half);
}

bool overload_may_retry(attempt *request) {
    uint64_t now = now_ns();
    if (request->overloaded_until == 0)
        request->overloaded_until = deadline_after(now, request->call->client->options.reconnect_ms);
    return now < request->overloaded_until && !request->call->optional;
}
