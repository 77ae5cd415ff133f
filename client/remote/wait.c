#include "client/remote/wait.h"

#include "client/core/errors.h"
#include "client/remote/dispatch.h"
#include "client/remote/reclaim.h"
#include "proto/clock.h"

#include <inttypes.h>
#include <poll.h>
#include <sched.h>

static void sleep_until_ready(const kiln_client *client, uint64_t now, uint64_t deadline) {
    uint64_t due_at = sending_due_at(client), wake_at = due_at < deadline ? due_at : deadline;
    struct timespec left = timespec_of(wake_at > now ? wake_at - now : 0);
    struct pollfd ready = {client->wire.socket, sending_has_work(client) ? POLLIN | POLLOUT : POLLIN, 0};
    ppoll(&ready, 1, wake_at == NEVER ? NULL : &left, NULL);
}

static void rest(kiln_client *client, uint64_t idle_since, uint64_t now, uint64_t deadline) {
    uint64_t polls_at = client->wire.socket >= 0 ? polling_next(&client->polls, idle_since, now) : NEVER;
    if (polls_at > now) {
        sleep_until_ready(client, now, polls_at < deadline ? polls_at : deadline);
        return;
    }
    sched_yield();
    polling_note_yield(&client->polls, now, now_ns());
}

/* Gives up only when nothing can move, so that an edge-triggered event loop misses nothing. */
bool wait_until(kiln_client *client, wait_condition holds, const void *subject, uint64_t deadline) {
    uint64_t idle_since = now_ns();
    while (!holds(subject)) {
        bool moved = sending_proceed(client);
        moved |= dispatch_receive(client);
        uint64_t now = now_ns();
        if (moved) {
            polling_note_gap(&client->polls, now - idle_since);
            idle_since = now;
        } else if (holds(subject)) {
            break;
        } else if (now >= deadline) {
            return false;
        } else {
            rest(client, idle_since, now, deadline);
        }
    }
    sending_proceed(client); /* what the last replies set free */
    return true;
}

static bool is_finished(const void *subject) {
    const kiln_call *call = subject;
    return call->state != CALL_IN_FLIGHT;
}

static bool has_news(const void *subject) {
    const kiln_client *client = subject;
    return !list_is_empty(&client->finished);
}

static bool await(const kiln_call *call, int32_t timeout_ms) {
    return wait_until(call->client, is_finished, call, deadline_after(now_ns(), timeout_ms));
}

static bool await_news(kiln_client *client, int32_t timeout_ms) {
    return wait_until(client, has_news, client, deadline_after(now_ns(), timeout_ms));
}

static bool start(kiln_call *call, error *err) {
    if (!client_is_usable(call->client, err))
        return false;
    if (call->state == CALL_IN_FLIGHT)
        return FAIL(err, KILN_BAD_ARGUMENT,
                    "the call is already in flight; wait for it before submitting it again");
    return reclaim_result_room(call, err) && flight_start(call, err);
}

static kiln_status report_outcome(kiln_call *call) {
    list_remove(&call->finished_link);
    if (!call->client->closed && !client_is_inherited(call->client))
        sending_stop_waiting(call->client);
    if (!client_is_inherited(call->client))
        dispatch_notify(call->client);
    return report(&call->outcome);
}

kiln_status kiln_submit(kiln_call *call) {
    if (!call)
        return REPORT_NULL("call");
    error err;
    if (!start(call, &err))
        return report(&err);
    kiln_client *client = call->client;
    if (!sending_can_wait(client)) {
        sending_proceed(client);
        /* The daemon may be waiting for its replies to be read before it reads any more. */
        if (client->writing || !list_is_empty(&client->queued))
            dispatch_receive(client);
    }
    dispatch_notify(client);
    return KILN_OK;
}

static void time_out(kiln_call *call) {
    kiln_client *client = call->client;
    const char *stage = call->flight->id != 0                    ? "kilnd did not answer"
                        : call->flight->overloaded_until != 0    ? "kilnd was overloaded, and found no room"
                        : client->wire.state == CONNECTION_READY ? "kilnd was still busy with earlier calls"
                                                                 : "no daemon came back";
    flight_cancel(call->flight);
    if (!await(call, CANCEL_GRACE_MS))
        reclaim_abandon(call->flight, 0, &call_cancelled);
    reply_free(&call->answer);
    error_set(&call->outcome, KILN_DEADLINE,
              "%s within %" PRId32
              " ms, so the call was cancelled; check the daemon at %s, or raise timeout_ms",
              stage, client->options.timeout_ms, client->options.socket_path);
}

kiln_status kiln_run(kiln_call *call) {
    if (!call)
        return REPORT_NULL("call");
    error err;
    if (!start(call, &err))
        return report(&err);
    if (!await(call, call->client->options.timeout_ms))
        time_out(call);
    return report_outcome(call);
}

kiln_status kiln_wait(kiln_call *call, int32_t timeout_ms) {
    if (!call)
        return REPORT_NULL("call");
    if (call->state == CALL_NEW)
        return REPORT(KILN_BAD_ARGUMENT, "the call has not been submitted; call kiln_submit first");
    if (call->state == CALL_IN_FLIGHT) {
        error err;
        if (!client_is_usable(call->client, &err))
            return report(&err);
        if (!await(call, timeout_ms)) {
            dispatch_notify(call->client);
            return REPORT(KILN_PENDING, "the call is still in flight; wait again, or cancel it");
        }
    }
    return report_outcome(call);
}

kiln_status kiln_next(kiln_client *client, int32_t timeout_ms, kiln_call **call) {
    if (call)
        *call = NULL;
    if (!client || !call)
        return REPORT_NULL("client and call");
    error err;
    if (!client_is_usable(client, &err))
        return report(&err);
    /* Even with no call in flight, whatever made the event descriptor readable has to be consumed. */
    if (has_news(client) || await_news(client, client->calls_in_flight > 0 ? timeout_ms : 0)) {
        *call = LIST_ITEM(client->finished.next, kiln_call, finished_link);
        list_remove(&(*call)->finished_link);
        sending_stop_waiting(client);
    }
    dispatch_notify(client);
    return *call ? KILN_OK : REPORT(KILN_PENDING, "no call has finished");
}

void kiln_cancel(kiln_call *call) {
    if (!call || call->state != CALL_IN_FLIGHT)
        return;
    flight_cancel(call->flight);
    dispatch_flush(call->client);
}

void kiln_call_free(kiln_call *call) {
    if (!call)
        return;
    kiln_client *client = call->client;
    if (call->state == CALL_IN_FLIGHT)
        reclaim_abandon(call->flight, CANCEL_GRACE_MS, &call_cancelled);
    list_remove(&call->finished_link);
    client->references++; /* the call may hold the last one */
    call_release(call);
    dispatch_flush(client);
    client_release(client);
}

int kiln_fd(kiln_client *client) {
    if (!client) {
        (void)REPORT_NULL("client");
        return -1;
    }
    if (!client_is_usable(client, thread_error()) ||
        (client->events.epoll < 0 && !notifier_open(&client->events, thread_error())))
        return -1;
    dispatch_notify(client);
    return client->events.epoll;
}
