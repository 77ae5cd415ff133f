#include "client/remote/reconnect.h"

#include "client/core/errors.h"
#include "client/remote/overload.h"
#include "client/remote/reclaim.h"
#include "client/remote/transport.h"
#include "proto/clock.h"

#include <unistd.h>

/* A request that kills the daemon must not go on killing its successors. */
enum { MAX_RESENDS = 3 };

/* After `device`, clients come back at random within this time. Otherwise each one's only resend would reach
 * the new daemon together with the request that poisoned the old one. */
#define DEVICE_RESEND_SPREAD (250 * MILLISECOND_NS)

static void hang_up(kiln_client *client) {
    connection *wire = &client->wire;
    if (wire->socket >= 0) {
        /* A forked child shares both the socket and the epoll set with its parent. The parent's shutdown
         * reaches the daemon whatever copies remain; the child may only close its own. */
        if (!client_is_inherited(client)) {
            reclaim_before_hang_up(client);
            notifier_forget_socket(&client->events, wire->socket);
            shutdown(wire->socket, SHUT_RDWR);
        }
        close(wire->socket);
    }
    inbox_free(&wire->in);
    *wire = (connection){.state = CONNECTION_DOWN, .socket = -1};
    client->connection_number++;
}

static void end_all(list *queue, const error *outcome) {
    for (flight *request; (request = flight_first(queue));)
        flight_end(request, outcome, NULL);
}

void reconnect_fail_everything(kiln_client *client, const error *outcome) {
    hang_up(client);
    end_all(&client->sent, outcome);
    end_all(&client->urgent, outcome);
    end_all(&client->held, outcome);
    end_all(&client->queued, outcome);
}

static void give_up(flight *request, const error *obstacle) {
    error outcome = *obstacle;
    if (request->setback != KILN_OK && request->setback != obstacle->code)
        error_set(&outcome, request->setback, "%s, and then %s",
                  request->setback == KILN_DEVICE          ? "kilnd's GPU failed"
                  : request->setback == KILN_SHUTTING_DOWN ? "kilnd shut down"
                  : request->setback == KILN_OVERLOADED    ? "kilnd was overloaded"
                                                           : "the connection broke",
                  obstacle->message);
    flight_end(request, &outcome, NULL);
}

/* Starts the clock of each call that has just begun to wait, and ends those whose time is up. Unless a
 * dial has just failed, a newcomer is spared, so that every call gets one try. */
static void review_waiting(kiln_client *client, const error *obstacle, bool dialled) {
    uint64_t now = now_ns();
    for (list *link = client->queued.next, *next; link != &client->queued; link = next) {
        next = link->next;
        flight *request = LIST_ITEM(link, flight, link);
        bool newcomer = request->give_up_at == 0;
        if (newcomer)
            request->give_up_at = deadline_after(now, client->options.reconnect_ms);
        if (now >= request->give_up_at && (dialled || !newcomer))
            give_up(request, obstacle);
    }
    client->dial_at = now + client->dial_pause;
    client->dial_pause = transport_next_pause(client->dial_pause);
}

static void greeted(kiln_call *call, const reply *answer, error *outcome) {
    (void)answer;
    (void)outcome;
    kiln_client *client = call->client;
    if (client->wire.state != CONNECTION_GREETING)
        return;
    client->wire.state = CONNECTION_READY;
    /* A daemon that was warming up behind a held socket has not been away. */
    uint64_t now = now_ns(), warm_up = now - client->wire.dialled_at;
    for (list *link = client->queued.next; link != &client->queued; link = link->next) {
        flight *request = LIST_ITEM(link, flight, link);
        if (request->give_up_at != 0 && request->give_up_at != NEVER)
            request->give_up_at += warm_up;
        if (request->met_device_failure)
            client->resume_at = now + overload_jitter(now, DEVICE_RESEND_SPREAD);
    }
}

/* A dying daemon, or a proxy with none behind it, still accepts connections. Calls wait for proof of life,
 * so that they do not spend their resends on those. */
static bool greet(kiln_client *client, error *err) {
    kiln_call *greeting = call_new(client, "info");
    if (greeting)
        greeting->on_reply = greeted;
    if (!flight_start_internal(greeting)) {
        error_no_memory(err, "a new connection");
        hang_up(client);
        return false;
    }
    client->wire.state = CONNECTION_GREETING;
    client->wire.dialled_at = now_ns();
    return true;
}

uint64_t reconnect_due_at(const kiln_client *client) {
    return client->wire.state == CONNECTION_DOWN && !list_is_empty(&client->queued) ? client->dial_at : NEVER;
}

void reconnect_dial(kiln_client *client) {
    error obstacle;
    if (transport_dial(&client->daemon, &client->wire.socket, &obstacle) != DIAL_CONNECTED ||
        !greet(client, &obstacle))
        review_waiting(client, &obstacle, true);
}

/* A request that was sent as a copy has given the daemon no way to the caller's memory. */
static bool may_have_spoilt_its_input(const flight *request) {
    return request->copy_bytes == 0 && call_output_overlaps_input(request->call);
}

/* NULL if it may be sent again. */
static const char *reason_not_to_resend(const flight *request) {
    if (request->call->client->options.reconnect_ms == 0)
        return "reconnect_ms is 0";
    if (request->losses > MAX_RESENDS)
        return "that has happened to it too often; see the daemon's log";
    if (may_have_spoilt_its_input(request))
        return "its output overlaps an input; fill the input again, and submit it anew";
    if (flight_unwritten_bytes(request) > 0)
        return NULL;
    if (request->met_device_failure)
        return "the GPU had failed on it before; see the daemon's log";
    return NULL;
}

static void recall_or_end(flight *request, const error *cause, list *survivors) {
    bool overloaded = cause->code == KILN_OVERLOADED;
    const char *reason = reason_not_to_resend(request);
    error outcome;
    if (request->cancelled || request->call->internal) {
        error_set(&outcome, KILN_CANCELLED, "the call was cancelled");
    } else if (reason) {
        error_set(&outcome, cause->code, "%s, and the call was not sent again because %s", cause->message,
                  reason);
    } else if (overloaded && !overload_may_retry(request)) {
        outcome = *cause;
    } else {
        request->setback = request->met_device_failure ? KILN_DEVICE : cause->code;
        request->give_up_at = 0;
        flight_recall(request, survivors);
        return;
    }
    flight_end(request, &outcome, NULL);
}

/* `cause` is KILN_OVERLOADED or KILN_DISCONNECTED. */
static void start_over(kiln_client *client, const error *cause) {
    bool served = client->wire.served, overloaded = cause->code == KILN_OVERLOADED;
    /* Bystanders of a refusal are not charged. That cannot go on for ever: what is refused runs out. */
    bool charges = !client->wire.refused_message && !overloaded;
    error obstacle = *cause;
    if (!overloaded)
        error_set(&obstacle, KILN_NO_DAEMON,
                  "no daemon at %s took the call (%s); check that kilnd is running",
                  client->options.socket_path, cause->message);
    hang_up(client);

    list survivors;
    list_init(&survivors);
    for (flight *request; (request = flight_first(&client->sent));) {
        request->losses += charges;
        served |= charges && !request->call->internal;
        recall_or_end(request, cause, &survivors);
    }
    end_all(&client->urgent, &obstacle);
    list_prepend_all(&client->queued, &client->held);
    list_prepend_all(&client->queued, &survivors);

    /* After a connection that worked this is a new outage, and otherwise the old one goes on. */
    if (served) {
        client->dial_pause = 0;
        for (list *link = client->queued.next; link != &client->queued; link = link->next)
            LIST_ITEM(link, flight, link)->give_up_at = 0;
    }
    review_waiting(client, &obstacle, false);
}

void reconnect_after_loss(kiln_client *client, const char *cause) {
    error loss;
    error_set(&loss, KILN_DISCONNECTED, "%s", cause);
    start_over(client, &loss);
}

void reconnect_after_dismissal(kiln_client *client, const error *objection) {
    if (objection->code != KILN_OVERLOADED) {
        reconnect_after_loss(client, objection->message);
        return;
    }
    overload_back_off(client);
    start_over(client, objection);
}

bool reconnect_after_refusal(flight *request, kiln_status refusal) {
    kiln_client *client = request->call->client;
    if (refusal != KILN_OVERLOADED)
        client->wire.state = CONNECTION_DRAINING;
    client->wire.served |= refusal == KILN_DEVICE && !request->call->internal;
    if (request->cancelled || request->call->internal || client->options.reconnect_ms == 0 ||
        may_have_spoilt_its_input(request))
        return false;
    if (refusal == KILN_DEVICE) {
        if (request->met_device_failure || request->losses >= MAX_RESENDS)
            return false;
        request->met_device_failure = true;
        request->give_up_at = 0;
    } else if (refusal == KILN_OVERLOADED) {
        if (!overload_may_retry(request))
            return false;
        overload_back_off(client);
        request->give_up_at = 0;
    }
    request->setback = refusal;
    flight_recall(request, &client->held);
    /* To the front of the queue, so that newer calls cannot starve it. */
    if (refusal == KILN_OVERLOADED)
        list_prepend_all(&client->queued, &client->held);
    return true;
}
