#include "client/remote/overload.h"

#define FIRST_PAUSE (2 * MILLISECOND)
#define MAX_PAUSE (256 * MILLISECOND)

void overload_back_off(kiln_client *client) {
    if (overload_is_pausing(client))
        return;
    int64_t now = clock_now(), pause = client->overload_pause ? 2 * client->overload_pause : FIRST_PAUSE;
    client->overload_pause = pause < MAX_PAUSE ? pause : MAX_PAUSE;
    /* Clients that were refused together must not come back together. */
    int64_t half = client->overload_pause / 2;
    client->resume_at = now + half + clock_jitter(now, half);
}

bool overload_may_retry(flight *request) {
    int64_t now = clock_now();
    if (request->overloaded_until == 0)
        request->overloaded_until = clock_after(now, request->call->client->options.reconnect_ms);
    return now < request->overloaded_until && !request->call->dispensable;
}
