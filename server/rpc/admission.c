#include "server/rpc/admission.h"

#include "engine/arguments.h"
#include "proto/clock.h"
#include "proto/value.h"
#include "server/net/quota.h"
#include "server/rpc/mappings.h"
#include "server/rpc/pool_choice.h"
#include "server/server.h"

#include <stdlib.h>
#include <string.h>

/* A `cancel` that waits for its request to end. */
typedef struct cancellation {
    LIST_ENTRY(cancellation) in_connection;
    uint64_t id, target;
} cancellation;

static void for_each_region(request *call, void (*action)(region *)) {
    for (size_t i = 0; i < call->op->param_count + call->op->result_count; i++)
        if (request_region(call, i))
            action(request_region(call, i));
}

static bool is_still_stopping(const connection *owner, uint64_t id) {
    for (const request *call = LIST_FIRST(&owner->requests); call; call = LIST_NEXT(call, in_connection))
        if (call->id == id && call->stop_reason != KILN_OK)
            return true;
    return false;
}

static void answer_cancellations(connection *owner, uint64_t target) {
    for (cancellation *waiting = LIST_FIRST(&owner->cancellations), *next; waiting; waiting = next) {
        next = LIST_NEXT(waiting, in_connection);
        if (waiting->target != target || is_still_stopping(owner, target))
            continue;
        connection_reply_empty(owner, waiting->id);
        owner->in_flight--;
        LIST_REMOVE(waiting, in_connection);
        free(waiting);
    }
}

static const error *error_of(const request *call) {
    static const error cancelled = {KILN_CANCELLED, "the request was cancelled"};
    static const error late = {KILN_DEADLINE, "timeout_ms passed before the request was done"};
    static const error cut_off = {
        KILN_CANCELLED, "the daemon is shutting down, and stopped the request while it wrote over its input"};
    if (call->job.err.code != KILN_OK)
        return &call->job.err;
    if (call->stop_reason == KILN_SHUTTING_DOWN)
        return call->started_ns && call->overwrites_input ? &cut_off : &shutting_down;
    return call->stop_reason == KILN_CANCELLED ? &cancelled : &late;
}

static void measure(metrics *counts, const request *call) {
    backend where = call->engine->device->backend;
    if (call->started_ns)
        metrics_time_request(counts, call->op->name, where, call->started_ns - call->admitted_ns,
                             now_ns() - call->started_ns);
    if (call->batch_size)
        metrics_count_batch(counts, call->op->name, where, call->batch_size);
}

/* A ragged result was admitted on trust. One that finds no room now is refused, and can be asked for again.
 */
static void check_reply(request *call) {
    size_t unforeseen = call->reply.length > call->weight ? call->reply.length - call->weight : 0;
    if (unforeseen > BYTES_ALWAYS_GRANTED && !quota_find_room(call->connection, unforeseen, &call->job.err))
        writer_free(&call->reply);
}

void admission_end(request *call) {
    connection *owner = call->connection;
    owner->in_flight--;
    check_reply(call);
    engine_choice_review(owner->server, call);
    measure(owner->server->metrics, call);
    if (call->reply.length > 0)
        connection_reply(owner, &call->reply);
    else
        connection_refuse(owner, call->id, call->op->name, error_of(call));
    if (call->job.err.code == KILN_DEVICE)
        server_fail(owner->server, &call->job.err);
    LIST_REMOVE(call, in_connection);
    owner->bytes_in_flight -= call->weight;
    owner->server->admitted--;
    answer_cancellations(owner, call->id);
    for_each_region(call, mappings_release);
    free(call->message);
    free(call);
}

static void stop(request *call, kiln_status reason) {
    if (call->stop_reason != KILN_OK)
        return;
    call->stop_reason = reason;
    atomic_store(&call->job.stop, true);
    if (batcher_withdraw(&call->engine->queue, call))
        admission_end(call);
}

void admission_stop_all(connection *owner, kiln_status reason) {
    for (request *call = LIST_FIRST(&owner->requests), *next; call; call = next) {
        next = LIST_NEXT(call, in_connection);
        stop(call, reason);
    }
}

bool method_cancel(invocation *asked, error *err) {
    connection *owner = asked->from;
    uint64_t target;
    if (!value_only_count(asked->params, "cancel", "id", 0, &target, err))
        return false;
    cancellation *waiting = malloc(sizeof *waiting);
    if (!waiting)
        return FAIL(err, KILN_OUT_OF_MEMORY, "there is no memory for the request");
    for (request *call = LIST_FIRST(&owner->requests), *next; call; call = next) {
        next = LIST_NEXT(call, in_connection);
        if (call->id == target)
            stop(call, KILN_CANCELLED);
    }
    *waiting = (cancellation){.id = asked->id, .target = target};
    LIST_INSERT_HEAD(&owner->cancellations, waiting, in_connection);
    owner->in_flight++;
    answer_cancellations(owner, target);
    return true;
}

static void on_deadline(uv_timer_t *timer);

/* One timer serves all requests: it is set for the earliest deadline, and most are met long before. */
static void watch_deadline(server *self, uint64_t deadline_ns, uint64_t now) {
    if (deadline_ns >= self->next_deadline_ns)
        return;
    self->next_deadline_ns = deadline_ns;
    uv_timer_start(&self->deadline_timer, on_deadline, (deadline_ns - now) / 1000000 + 1, 0);
}

static void on_deadline(uv_timer_t *timer) {
    server *self = timer->data;
    uint64_t now = now_ns();
    self->next_deadline_ns = NEVER;
    for (connection *owner = LIST_FIRST(&self->connections); owner; owner = LIST_NEXT(owner, in_server)) {
        for (request *call = LIST_FIRST(&owner->requests), *next; call; call = next) {
            next = LIST_NEXT(call, in_connection);
            if (call->deadline_ns <= now)
                stop(call, KILN_DEADLINE);
            else
                watch_deadline(self, call->deadline_ns, now);
        }
    }
    server_settle(self);
}

/* A ragged result's bound is usually far above its size, so it counts only up to a share of what may be in
 * flight. */
static size_t reply_weight(const request *call, const config *limits) {
    size_t fixed = 0, ragged = 0, most = limits->max_bytes_in_flight / 16;
    for (size_t i = 0; i < call->op->result_count; i++)
        *(call->job.outputs[i].ragged ? &ragged : &fixed) +=
            call->outputs[i].region ? 0 : call->outputs[i].span;
    return fixed + (ragged < most ? ragged : most);
}

static bool check(invocation *asked, request *call) {
    server *self = asked->from->server;
    if (!arguments_read(call, asked->params, &(region_finder){mappings_find, asked->from, false}) ||
        !engine_choose(self, call))
        return false;
    call->weight = asked->message.length + reply_weight(call, &self->settings);
    return quota_admit_work(self, call) && quota_admit_one_more(self, &call->job.err) &&
           quota_find_room(asked->from, call->weight, &call->job.err);
}

static void enlist(request *call, invocation *asked) {
    connection *owner = call->connection = asked->from;
    call->message = asked->message.owner;
    asked->message.owner = NULL;
    call->client_turns_us = owner->turns_us[call->engine - owner->server->engines.slots];
    for_each_region(call, mappings_hold);
    LIST_INSERT_HEAD(&owner->requests, call, in_connection);
    owner->in_flight++;
    owner->bytes_in_flight += call->weight;
    owner->server->admitted++;
}

bool admission_admit(invocation *asked, const op *method, error *err) {
    server *self = asked->from->server;
    request *call = malloc(sizeof *call);
    if (!call)
        return FAIL(err, KILN_OUT_OF_MEMORY, "there is no memory for the request");
    memset(call, 0, offsetof(request, inputs));
    call->id = asked->id;
    call->op = method;
    call->admitted_ns = now_ns();
    call->max_reply_bytes = self->settings.max_message_bytes;
    if (!check(asked, call)) {
        *err = call->job.err;
        free(call);
        return false;
    }
    enlist(call, asked);
    if (call->deadline_ns <= call->admitted_ns) {
        admission_end(call);
    } else if (runs_on_the_loop(call)) {
        engine_run_here(call->engine, call);
        admission_end(call);
    } else {
        watch_deadline(self, call->deadline_ns, call->admitted_ns);
        watch_work(self);
        if (call->engine->device->backend != BACKEND_CPU)
            server_await_gpu(self, call);
        engine_submit(call->engine, call, waits_for_company(call));
    }
    return true;
}
