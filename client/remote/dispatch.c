#include "client/remote/dispatch.h"

#include "client/core/destination.h"
#include "client/core/errors.h"
#include "client/remote/copying.h"
#include "client/remote/reclaim.h"
#include "client/remote/reconnect.h"

#include <inttypes.h>

static void reject_peer(kiln_client *client, const char *fault) {
    error err;
    error_set(&err, KILN_BAD_REPLY, "a bad reply came from %s: %s; check that this is kilnd's socket",
              client->options.socket_path, fault);
    reconnect_fail_everything(client, &err);
}

static void take_results(const flight *request, reply *answer, error *outcome) {
    if (request->copy_bytes > 0) {
        copying_take_reply(request->call, answer, outcome);
        return;
    }
    reclaim_fetch_outputs(request);
    destinations_fill(request->call, answer, outcome);
}

static void deliver(kiln_client *client, flight *request, reply *answer, error *outcome) {
    kiln_call *call = request->call;
    kiln_status code = outcome->code;
    bool early = request == client->writing;
    if (early)
        sending_stop(client); /* no message can follow half of one */
    client->wire.refused_message |=
        !call->internal && (code == KILN_TOO_LARGE || (code == KILN_OVERLOADED && early));

    bool going_away = code == KILN_SHUTTING_DOWN || code == KILN_DEVICE;
    if ((going_away || code == KILN_OVERLOADED) && reconnect_after_refusal(request, code)) {
        reply_free(answer);
        return;
    }
    if (!going_away) {
        client->wire.served |= !call->internal;
        if (call->on_reply)
            call->on_reply(call, answer, outcome);
        if (outcome->code == KILN_OK && !call->internal)
            client->overload_pause = 0;
        /* Whoever abandons a call may have freed its destinations. */
        if (outcome->code == KILN_OK && !request->abandoned)
            take_results(request, answer, outcome);
    }
    flight_end(request, outcome, answer);
}

static void take_reply(kiln_client *client) {
    uint64_t id = inbox_peek_id(&client->wire.in);
    flight *request = id_table_find(&client->ids, id);
    reply answer = inbox_take(&client->wire.in);
    error outcome;
    if (!reply_decode(&answer, &outcome)) {
        reject_peer(client, outcome.message);
    } else if (id == 0 && outcome.code != KILN_OK) {
        reconnect_after_dismissal(client, &outcome);
    } else if (!request || (request == client->writing && outcome.code == KILN_OK)) {
        error_set(&outcome, KILN_BAD_REPLY, "no request with the id %" PRIu64 " awaits an answer", id);
        reject_peer(client, outcome.message);
    } else {
        deliver(client, request, &answer, &outcome);
        return;
    }
    reply_free(&answer);
}

static void take_replies(kiln_client *client) {
    error err;
    frame_state state;
    while ((state = inbox_scan(&client->wire.in, &err)) == FRAME_COMPLETE)
        take_reply(client);
    if (state == FRAME_REFUSED)
        reject_peer(client, err.message);
}

/* Where the reply is known to be one call's, the others move to a new connection. */
static void drop_unaffordable_reply(kiln_client *client) {
    error err;
    error_no_memory(&err, "the reply; kiln_set_output puts results in a region");
    flight *request = id_table_find(&client->ids, inbox_peek_id(&client->wire.in));
    if (!request || request->call->internal) {
        reconnect_fail_everything(client, &err);
        return;
    }
    flight_end(request, &err, NULL);
    reconnect_after_loss(client, "this process had no memory left for a reply");
}

bool dispatch_receive(kiln_client *client) {
    if (client->wire.state == CONNECTION_DOWN)
        return false;
    inbox_result result = inbox_fill(&client->wire.in, client->wire.socket);
    if (result == INBOX_FILLED)
        take_replies(client);
    else if (result == INBOX_CLOSED)
        reconnect_after_loss(client, "kilnd closed the connection");
    else if (result == INBOX_NO_MEMORY)
        drop_unaffordable_reply(client);

    if (client->wire.state == CONNECTION_DRAINING && list_is_empty(&client->sent)) {
        reconnect_after_loss(client, "kilnd is going away");
        return true;
    }
    return result != INBOX_IDLE;
}

/* ---- The caller's event loop ---- */

void dispatch_notify(kiln_client *client) {
    if (client->events.epoll < 0)
        return;
    bool drained = client->wire.state == CONNECTION_DRAINING && list_is_empty(&client->sent);
    uint64_t wake_at = drained || !list_is_empty(&client->finished) ? 0 : sending_due_at(client);
    notifier_watch(&client->events, client->wire.socket, sending_has_work(client), wake_at);
}

void dispatch_flush(kiln_client *client) {
    if (client->closed || client_is_inherited(client))
        return;
    sending_proceed(client);
    dispatch_notify(client);
}
