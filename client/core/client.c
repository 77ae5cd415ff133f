#include "client/core/client.h"

#include "client/api/options.h"
#include "client/core/errors.h"
#include "client/remote/reclaim.h"
#include "client/remote/reconnect.h"
#include "client/remote/transport.h"
#include "proto/clock.h"

#include <inttypes.h>
#include <stdlib.h>

bool client_is_inherited(const kiln_client *client) {
    return client->fork_depth != forks_depth();
}

bool client_is_usable(const kiln_client *client, error *err) {
    if (client_is_inherited(client))
        return FAIL(
            err, KILN_BAD_ARGUMENT,
            "this client was made before fork() and belongs to the parent; call kiln_connect in the child");
    if (client->closed)
        return FAIL(err, KILN_DISCONNECTED,
                    "the call's client has been closed; make the call on an open one");
    return true;
}

void client_release(kiln_client *client) {
    if (--client->references > 0)
        return;
    id_table_free(&client->ids);
    free(client);
}

static kiln_client *client_new(const kiln_options *options, const address *daemon) {
    kiln_client *client = forks_start_counting() ? malloc(sizeof *client) : NULL;
    if (!client)
        return NULL;
    *client = (kiln_client){.references = 1,
                            .fork_depth = forks_depth(),
                            .children.memfd = -1,
                            .options = *options,
                            .daemon = *daemon,
                            .wire.socket = -1,
                            .connection_number = 1,
                            .events = {.epoll = -1, .timer = -1}};
    client->options.socket_path = client->daemon.socket.sun_path;
    client->polls = polling_for_replies((uint64_t)options->spin_us * MICROSECOND_NS);
    list_init(&client->urgent);
    list_init(&client->queued);
    list_init(&client->held);
    list_init(&client->sent);
    list_init(&client->finished);
    list_init(&client->regions);
    list_init(&client->old_pages);
    if (id_table_init(&client->ids))
        return client;
    free(client);
    return NULL;
}

static bool dial_patiently(kiln_client *client, error *err) {
    uint64_t start = now_ns(), pause = 0;
    const address asked = client->daemon;
    for (;;) {
        /* The choice then stands: a restart of this user's daemon must not move its calls to another. */
        client->daemon = address_or_system_service(&asked);
        dial_result result = transport_dial(&client->daemon, &client->wire.socket, err);
        if (result == DIAL_CONNECTED)
            return true;
        int32_t patience_ms = result == DIAL_BUSY ? client->options.timeout_ms : client->options.connect_ms;
        if (result == DIAL_REFUSED || now_ns() >= deadline_after(start, patience_ms))
            return false;
        pause = transport_next_pause(pause);
        struct timespec nap = timespec_of(pause);
        nanosleep(&nap, NULL);
    }
}

kiln_status kiln_connect(const kiln_options *options, kiln_client **client) {
    if (!client)
        return REPORT_NULL("client");
    *client = NULL;
    kiln_options chosen = KILN_OPTIONS_INIT;
    address daemon;
    error err;
    if (!options_read(&chosen, sizeof chosen, options, "KILN_OPTIONS_INIT", &err) ||
        !address_resolve(chosen.socket_path, &daemon, &err))
        return report(&err);
    if (chosen.spin_us < 0)
        return REPORT(KILN_BAD_ARGUMENT, "options.spin_us: found %" PRId32 ", expected 0 or more",
                      chosen.spin_us);

    kiln_client *fresh = client_new(&chosen, &daemon);
    if (!fresh) {
        error_no_memory(&err, "a client");
        return report(&err);
    }
    if (!dial_patiently(fresh, &err)) {
        client_release(fresh);
        return report(&err);
    }
    fresh->wire.state = CONNECTION_READY;
    *client = fresh;
    return KILN_OK;
}

void kiln_close(kiln_client *client) {
    static const error closed = {KILN_DISCONNECTED, "the client was closed while the call was in flight"};
    if (!client)
        return;
    reclaim_abandon_all(client, &closed);
    client->closed = true;
    reconnect_fail_everything(client, &closed);
    kiln_region_free(client->result_room);
    notifier_close(&client->events);
    client_release(client);
}

const char *kiln_version(void) {
    return KILN_VERSION;
}
