#include "server/admission.h"

#include "proto/value.h"
#include "server/arguments.h"
#include "server/clock.h"
#include "server/mappings.h"
#include "server/server.h"

#include <stdlib.h>

/* A request that cannot take longer runs on the loop: two thread hops would cost about as much. */
#define LONGEST_ON_THE_LOOP_US 40.0

/* A `cancel` that waits for its request to end. */
typedef struct cancellation {
    LIST_ENTRY(cancellation) in_connection;
    uint64_t id, target;
} cancellation;

static void for_each_region(request *call, void (*action)(region *)) {
    for (size_t i = 0; i < call->op->param_count; i++)
        action(call->inputs[i].region);
    for (size_t i = 0; i < call->op->result_count; i++)
        action(call->outputs[i].region);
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

static void reply_to(request *call) {
    static const error cancelled = {KILN_CANCELLED, "the request was cancelled"};
    static const error late = {KILN_DEADLINE, "timeout_ms passed before the request was done"};
    static const error cut_off = {
        KILN_CANCELLED, "the daemon is shutting down, and stopped the request while it wrote over its input"};
    connection *owner = call->connection;
    if (call->reply.length > 0) {
        connection_reply(owner, &call->reply);
    } else if (call->job.err.code != KILN_OK) {
        connection_refuse(owner, call->id, &call->job.err);
    } else if (call->stop_reason == KILN_SHUTTING_DOWN) {
        connection_refuse(owner, call->id,
                          call->was_interrupted && call->overwrites_input ? &cut_off : &shutting_down);
    } else {
        connection_refuse(owner, call->id, call->stop_reason == KILN_CANCELLED ? &cancelled : &late);
    }
}

static void report_to_router(const request *call) {
    router *routes = &call->connection->server->routes;
    backend where = call->engine->device->backend;
    uint64_t now = now_ns();
    double elapsed_us = (double)(now - call->admitted_ns) / 1e3;
    if (call->reply.length > 0)
        router_observe(routes, call, where, elapsed_us);
    else if (call->job.err.code == KILN_OK)
        router_observe_stopped(routes, call, where, elapsed_us, now >= call->deadline_ns);
}

void admission_end(request *call) {
    connection *owner = call->connection;
    if (call->routed)
        report_to_router(call);
    reply_to(call);
    if (call->job.err.code == KILN_DEVICE)
        server_fail(owner->server, &call->job.err);
    LIST_REMOVE(call, in_connection);
    owner->in_flight--;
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
    else
        call->was_interrupted = true;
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

static bool is_tiny(const request *call) {
    return call->job.worst_cpu_us <= LONGEST_ON_THE_LOOP_US;
}

static bool lies_on_a_gpu(const binding *bindings, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (bindings[i].region && bindings[i].region->home)
            return true;
    return false;
}

static bool choose_engine(server *self, request *call) {
    if (lies_on_a_gpu(call->inputs, call->op->param_count) ||
        lies_on_a_gpu(call->outputs, call->op->result_count)) {
        if (call->asked_backend == BACKEND_CPU)
            return FAIL(&call->job.err, KILN_UNSUPPORTED,
                        "backend: found \"cpu\", which cannot reach a tensor in a CUDA region");
        call->asked_backend = BACKEND_CUDA;
    }
    engine *cpu = self->engines[BACKEND_CPU];
    engine *gpu = call->op->backends[BACKEND_CUDA].run ? self->engines[BACKEND_CUDA] : NULL;
    bool has_choice = call->asked_backend == ANY_BACKEND && cpu && gpu && !is_tiny(call);
    call->routed = has_choice && !call->op->routed_by_shape;
    if (call->asked_backend != ANY_BACKEND)
        call->engine = call->asked_backend == BACKEND_CPU ? cpu : gpu;
    else if (call->routed)
        call->engine = self->engines[router_choose(&self->routes, call)];
    else if (has_choice)
        call->engine = self->engines[router_choose_by_shape(&self->routes, call)];
    else
        call->engine = cpu ? cpu : gpu;
    return call->engine || FAIL(&call->job.err, KILN_UNSUPPORTED,
                                "backend: found \"%s\", and this daemon serves %s only from the %s",
                                cpu ? "cuda" : "cpu", call->op->name, cpu ? "CPU" : "GPU");
}

/* A reply's bound is usually far above its size, so it counts only up to a share of what may be in flight. */
static size_t reply_weight(const request *call) {
    size_t bound = 0, most = MAX_BYTES_IN_FLIGHT / 16;
    for (size_t i = 0; i < call->op->result_count; i++)
        bound += call->outputs[i].region ? 0 : call->outputs[i].span;
    return bound < most ? bound : most;
}

static void enlist(request *call, invocation *asked) {
    connection *owner = call->connection = asked->from;
    call->message = asked->message.owner;
    asked->message.owner = NULL;
    call->weight = asked->message.length + reply_weight(call);
    for_each_region(call, mappings_hold);
    LIST_INSERT_HEAD(&owner->requests, call, in_connection);
    owner->in_flight++;
    owner->bytes_in_flight += call->weight;
    owner->server->admitted++;
}

/* With more requests waiting behind it, the loop does better to hand it on, where there are cores for that.
 */
static bool runs_on_the_loop(const request *call) {
    const connection *owner = call->connection;
    bool pipelined = !inbox_is_empty(&owner->in) || owner->in_flight > 1;
    return call->engine->device->backend == BACKEND_CPU && is_tiny(call) &&
           !(pipelined && owner->server->settings.threads > 2);
}

bool admission_admit(invocation *asked, const op *method, error *err) {
    server *self = asked->from->server;
    request *call = calloc(1, sizeof *call);
    if (!call)
        return FAIL(err, KILN_OUT_OF_MEMORY, "there is no memory for the request");
    call->id = asked->id;
    call->op = method;
    call->admitted_ns = now_ns();
    call->max_reply_bytes = self->settings.max_message_bytes;
    if (!arguments_read(call, asked->params, &(region_finder){mappings_find, asked->from}) ||
        !choose_engine(self, call)) {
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
        engine_submit(call->engine, call);
    }
    return true;
}
