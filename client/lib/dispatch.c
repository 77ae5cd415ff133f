#include "client/lib/dispatch.h"

#include "client/lib/clock.h"
#include "client/lib/copying.h"
#include "client/lib/destination.h"
#include "client/lib/errors.h"
#include "client/lib/overload.h"
#include "client/lib/reconnect.h"
#include "client/lib/region.h"
#include "client/lib/transport.h"

#include <errno.h>
#include <inttypes.h>

/* ---- Requests ---- */

static flight *next_to_write(const kiln_client *client) {
    if (client->wire.state == CONNECTION_DOWN || client->wire.unwritable)
        return NULL;
    if (client->writing)
        return client->writing;
    if (!list_is_empty(&client->urgent))
        return flight_first(&client->urgent);
    if (client->wire.state != CONNECTION_READY || client->resume_at != 0)
        return NULL;
    flight *next = flight_first(&client->queued), *oldest = next ? flight_first(&client->sent) : NULL;
    return oldest && (reconnect_suspects(next) || reconnect_suspects(oldest)) ? NULL : next;
}

int64_t dispatch_due_at(const kiln_client *client) {
    return client->resume_at != 0 && !list_is_empty(&client->queued) ? client->resume_at
                                                                     : reconnect_due_at(client);
}

bool dispatch_wants_to_write(const kiln_client *client) {
    return next_to_write(client) != NULL;
}

/* Replies that are already on their way can still be read. */
static void stop_writing(kiln_client *client) {
    shutdown(client->wire.socket, SHUT_WR);
    client->wire.unwritable = true;
    client->wire.state = CONNECTION_DRAINING;
}

/* If one of its regions is not ready, the flight is held or ended. */
static bool clear_regions(flight *request) {
    kiln_call *call = request->call;
    bool ready = true;
    error err;
    if (call->region_to_map && !region_review_request(call->region_to_map, &ready, &err)) {
        flight_end(request, &err, NULL);
        return false;
    }
    for (size_t i = 0; i < call->use_count; i++) {
        if (!region_ensure_mapping(call->uses[i].region, &err)) {
            flight_end(request, &err, NULL);
            return false;
        }
        ready &= region_is_ready(call->uses[i].region);
    }
    if (!ready)
        list_move_to_end(&call->client->held, &request->link);
    return ready;
}

static ssize_t send_rest(const flight *request) {
    const kiln_call *call = request->call;
    struct iovec parts[PART_COUNT];
    size_t count = 0, skip = request->written;
    if (request->copy_bytes > 0) {
        parts[0] = (struct iovec){request->copy.bytes + skip, request->copy_bytes - skip};
        return transport_send(call->client->wire.socket, parts, 1, -1);
    }
    for (int part = 0; part < PART_COUNT; part++) {
        size_t bytes = request->part_bytes[part];
        if (skip < bytes)
            parts[count++] = (struct iovec){call->parts[part].encoded.bytes + skip, bytes - skip};
        skip -= skip < bytes ? skip : bytes;
    }
    int descriptor = call->region_to_map && request->written == 0 ? call->region_to_map->memfd : -1;
    return transport_send(call->client->wire.socket, parts, count, descriptor);
}

static void handle_send_failure(kiln_client *client, flight *request) {
    /* A failure of this process's own, before the first byte, spoils only that call. The library's own
     * calls have no one to tell, and start afresh on the next connection. */
    if (errno == EPIPE || errno == ECONNRESET || request->written > 0 || request->call->internal) {
        stop_writing(client);
        return;
    }
    error err;
    error_from_errno(&err, "sendmsg");
    flight_end(request, &err, NULL);
}

/* False if the socket is full. */
static bool write_some(kiln_client *client, flight *request) {
    uint32_t id = request->id;
    if (id == 0) {
        if (!clear_regions(request))
            return true;
        id = id_table_fresh_id(&client->ids);
        error err;
        if (!flight_prepare(request, id, &err)) {
            flight_end(request, &err, NULL);
            return true;
        }
    }
    ssize_t sent = send_rest(request);
    if (sent < 0) {
        if (errno == EAGAIN || errno == EINTR)
            return false;
        handle_send_failure(client, request);
        return true;
    }
    if (request->id == 0) {
        request->id = id;
        id_table_add(&client->ids, request);
        list_move_to_end(&client->sent, &request->link);
    }
    request->written += (size_t)sent;
    client->writing = flight_is_written(request) ? NULL : request;
    if (!client->writing && request->copy_bytes > 0)
        writer_free(&request->copy);
    return true;
}

bool dispatch_send(kiln_client *client) {
    int64_t dial_at = overload_is_pausing(client) ? NEVER : reconnect_due_at(client);
    if (dial_at != NEVER && clock_now() >= dial_at)
        reconnect_dial(client);
    bool moved = false;
    for (flight *request; (request = next_to_write(client)) && write_some(client, request);)
        moved = true;
    return moved;
}

/* ---- Replies ---- */

static void reject_peer(kiln_client *client, const char *fault) {
    error err;
    error_set(&err, KILN_BAD_REPLY, "a bad reply came from %s: %s; check that this is kilnd's socket",
              client->options.socket_path, fault);
    reconnect_fail_everything(client, &err);
}

static void take_results(const flight *request, reply *answer, error *outcome) {
    if (request->copy_bytes > 0)
        copying_take_reply(request->call, answer, outcome);
    else
        destinations_fill(request->call, answer, outcome);
}

static void deliver(kiln_client *client, flight *request, reply *answer, error *outcome) {
    kiln_call *call = request->call;
    kiln_status code = outcome->code;
    bool early = request == client->writing;
    if (early)
        stop_writing(client); /* no message can follow half of one */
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
    int64_t wake_at = drained || !list_is_empty(&client->finished) ? 0 : dispatch_due_at(client);
    notifier_watch(&client->events, client->wire.socket, dispatch_wants_to_write(client), wake_at);
}

void dispatch_flush(kiln_client *client) {
    if (client->closed || client_is_inherited(client))
        return;
    dispatch_send(client);
    dispatch_notify(client);
}
