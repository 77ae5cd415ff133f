#include "server/rpc/admission.h"

#include "proto/polling.h"
#include "proto/value.h"
#include "server/net/quota.h"
#include "server/rpc/codec.h"
#include "server/rpc/mappings.h"
#include "server/sched/pool_choice.h"

#include <stdlib.h>
#include <string.h>

/* Ragged results are allocated this much in advance, and are charged at most this share of what a connection
 * may have in flight. */
enum { USUAL_RAGGED_BYTES = 16 << 10, RAGGED_SHARES = 16 };

/* A request together with its state on the wire. A worker touches only `id`, `reply` and `request`. */
typedef struct rpc_request {
    connection *connection;
    LIST_ENTRY(rpc_request) in_connection;
    void *message;         /* holds the inline inputs */
    size_t reserved_bytes; /* what it counts for in the connection's bytes_in_flight */
    kiln_status stop_reason;
    uint64_t id;
    writer reply; /* allocated at admission, and filled if the call succeeds */
    request request;
} rpc_request;

/* A `cancel` that waits for its request to end. */
typedef struct cancellation {
    LIST_ENTRY(cancellation) in_connection;
    uint64_t id, target;
} cancellation;

const error shutting_down = {KILN_SHUTTING_DOWN,
                             "the daemon is shutting down; the request may be sent again"};

void admission_init(admission *self, connection_set *clients, worker_pools *pools, watchdog *watcher) {
    *self = (admission){.clients = clients, .pools = pools, .watchdog = watcher, .next_deadline_ns = NEVER};
    uv_timer_init(clients->loop, &self->deadline_timer);
    uv_timer_init(clients->loop, &self->tick_timer);
    self->deadline_timer.data = self->tick_timer.data = self;
}

static void on_tick(uv_timer_t *timer) {
    worker_pools_tick(((admission *)timer->data)->pools);
}

bool admission_has_capacity(const connection *owner, error *err) {
    return account_has_room(&owner->account, RESOURCE_REQUESTS, 1, owner->set->settings->max_total_requests,
                            err);
}

void admission_count(admission *self, connection *owner, int change) {
    account_add(&owner->account, RESOURCE_REQUESTS, change);
    self->admitted += (size_t)change;
    if (self->admitted == 0)
        uv_timer_stop(&self->tick_timer);
}

size_t admission_queue(admission *self, request *const *requests, size_t count) {
    watchdog_arm(self->watchdog);
    if (!uv_is_active((uv_handle_t *)&self->tick_timer))
        uv_timer_start(&self->tick_timer, on_tick, TICK_MS, TICK_MS);
    return batcher_push(&requests[0]->pool->queue, requests, count);
}

void admission_flush(admission *self) {
    for (size_t next = 0; next < self->unqueued_count;) {
        next += admission_queue(self, self->unqueued + next, self->unqueued_count - next);
        if (next < self->unqueued_count)
            admission_end(self, self->unqueued[next++]);
    }
    self->unqueued_count = 0;
}

static void for_each_region(const engine_call *call, void (*action)(region *)) {
    for (size_t i = 0; i < call->op->param_count + call->op->result_count; i++)
        if (call_region(call, i))
            action(call_region(call, i));
}

static bool is_still_stopping(const connection *owner, uint64_t id) {
    for (const rpc_request *rpc = LIST_FIRST(&owner->requests); rpc; rpc = LIST_NEXT(rpc, in_connection))
        if (rpc->id == id && rpc->stop_reason != KILN_OK)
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

static const error *error_of(const rpc_request *rpc) {
    static const error input_lost = {
        KILN_CANCELLED, "the daemon is shutting down, and stopped the request while it wrote over its input"};
    const request *req = &rpc->request;
    if (req->call.job.err.code != KILN_OK)
        return &req->call.job.err;
    if (rpc->stop_reason == KILN_SHUTTING_DOWN)
        return req->started_ns && req->call.overwrites_input ? &input_lost : &shutting_down;
    return rpc->stop_reason == KILN_CANCELLED ? &engine_cancelled : &engine_late;
}

static void record_metrics(metrics *counts, const request *req) {
    const char *method = req->call.op->name;
    if (req->started_ns) {
        metrics_observe(counts, method, QUEUED_TIME, request_backend(req),
                        req->started_ns - req->admitted_ns);
        metrics_observe(counts, method, RUNNING_TIME, request_backend(req), now_ns() - req->started_ns);
    }
    if (req->batch_size)
        metrics_observe(counts, method, BATCH_SIZE, request_backend(req), req->batch_size);
}

/* A ragged result may outgrow what was reserved for it. If the quota cannot cover the rest, the request is
 * refused, and the client can send it again. */
static void check_reply_size(rpc_request *rpc) {
    size_t excess = rpc->reply.length > rpc->reserved_bytes ? rpc->reply.length - rpc->reserved_bytes : 0;
    if (excess > BYTES_ALWAYS_GRANTED && !quota_grant(rpc->connection, excess, &rpc->request.call.job.err))
        rpc->request.call.succeeded = false;
}

void admission_note_fault(admission *self, const error *outcome) {
    if (outcome->code == KILN_DEVICE && self->device_fault.code == KILN_OK)
        self->device_fault = *outcome;
}

void admission_end(admission *self, request *req) {
    rpc_request *rpc = CONTAINER_OF(req, rpc_request, request);
    connection *owner = rpc->connection;
    if (rpc->stop_reason == KILN_OK && batcher_rerun(&req->pool->queue, req))
        return;
    owner->in_flight--;
    check_reply_size(rpc);
    pool_choice_review(self->pools, req);
    record_metrics(self->clients->metrics, req);
    if (req->call.succeeded)
        connection_reply(owner, &rpc->reply);
    else
        connection_refuse(owner, rpc->id, req->call.op->name, error_of(rpc));
    admission_note_fault(self, &req->call.job.err);
    LIST_REMOVE(rpc, in_connection);
    owner->bytes_in_flight -= rpc->reserved_bytes;
    admission_count(self, owner, -1);
    answer_cancellations(owner, rpc->id);
    for_each_region(&req->call, mappings_release);
    writer_free(&rpc->reply);
    free(rpc->message);
    free(rpc);
}

static void stop(admission *self, rpc_request *rpc, kiln_status reason) {
    request *req = &rpc->request;
    if (rpc->stop_reason != KILN_OK)
        return;
    rpc->stop_reason = reason;
    atomic_store(&req->call.job.stop, true);
    if (batcher_withdraw(&req->pool->queue, req))
        admission_end(self, req);
}

void admission_stop_all(admission *self, connection *owner, kiln_status reason) {
    for (rpc_request *rpc = LIST_FIRST(&owner->requests), *next; rpc; rpc = next) {
        next = LIST_NEXT(rpc, in_connection);
        stop(self, rpc, reason);
    }
}

bool method_cancel(void *module, invocation *asked, error *err) {
    connection *owner = asked->from;
    uint64_t target;
    if (!value_only_count(asked->params, "cancel", "id", 0, &target, err))
        return false;
    cancellation *waiting = malloc(sizeof *waiting);
    if (!waiting)
        return FAIL(err, KILN_OUT_OF_MEMORY, "there is no memory for the request");
    for (rpc_request *rpc = LIST_FIRST(&owner->requests), *next; rpc; rpc = next) {
        next = LIST_NEXT(rpc, in_connection);
        if (rpc->id == target)
            stop(module, rpc, KILN_CANCELLED);
    }
    *waiting = (cancellation){.id = asked->id, .target = target};
    LIST_INSERT_HEAD(&owner->cancellations, waiting, in_connection);
    owner->in_flight++;
    answer_cancellations(owner, target);
    return true;
}

static void on_deadline(uv_timer_t *timer);

/* One timer serves all requests: it is set for the earliest deadline, and most are met long before. */
static void schedule_deadline(admission *self, uint64_t deadline_ns, uint64_t now) {
    if (deadline_ns >= self->next_deadline_ns)
        return;
    self->next_deadline_ns = deadline_ns;
    uv_timer_start(&self->deadline_timer, on_deadline, (deadline_ns - now) / MILLISECOND_NS + 1, 0);
}

static void on_deadline(uv_timer_t *timer) {
    admission *self = timer->data;
    uint64_t now = now_ns();
    self->next_deadline_ns = NEVER;
    for (connection *owner = LIST_FIRST(&self->clients->all); owner; owner = LIST_NEXT(owner, in_all)) {
        for (rpc_request *rpc = LIST_FIRST(&owner->requests), *next; rpc; rpc = next) {
            next = LIST_NEXT(rpc, in_connection);
            if (rpc->request.deadline_ns <= now)
                stop(self, rpc, KILN_DEADLINE);
            else
                schedule_deadline(self, rpc->request.deadline_ns, now);
        }
    }
    self->clients->flush(self->clients);
}

/* A ragged result's bound is usually far above its size, so it counts only up to `max_ragged`. */
static size_t expected_reply_bytes(const engine_call *call, size_t max_ragged) {
    size_t fixed = 0, ragged = 0;
    for (size_t i = 0; i < call->op->result_count; i++)
        *(call->job.outputs[i].ragged ? &ragged : &fixed) +=
            call->outputs[i].region ? 0 : call->outputs[i].span;
    return fixed + (ragged < max_ragged ? ragged : max_ragged);
}

/* The worker encodes the reply, so that inline results go from the device's memory straight into it. */
static void encode_reply(engine_call *call, staged_results *results) {
    rpc_request *rpc = CONTAINER_OF(call, rpc_request, request.call);
    codec_encode(&rpc->reply, rpc->id, call, results);
}

/* The loop allocates the reply, since each worker's malloc arena would keep its own peak of replies. */
static bool allocate_reply(rpc_request *rpc) {
    engine_call *call = &rpc->request.call;
    size_t bytes = expected_reply_bytes(call, USUAL_RAGGED_BYTES);
    return writer_reserve(&rpc->reply, bytes + 1) ||
           FAIL(&call->job.err, KILN_OUT_OF_MEMORY, "a reply of %zu bytes could not be allocated", bytes);
}

static bool validate(admission *self, invocation *asked, rpc_request *rpc) {
    engine_call *call = &rpc->request.call;
    if (!codec_decode(call, asked->params, &(region_finder){mappings_find, asked->from}) ||
        !pool_choose(self->pools, &rpc->request))
        return false;
    rpc->reserved_bytes =
        asked->message.length +
        expected_reply_bytes(call, self->clients->settings->max_bytes_in_flight / RAGGED_SHARES);
    return admission_has_capacity(asked->from, &call->job.err) &&
           quota_grant(asked->from, rpc->reserved_bytes, &call->job.err) && allocate_reply(rpc) &&
           mappings_charge(asked->from, call);
}

static void register_request(admission *self, invocation *asked, rpc_request *rpc) {
    request *req = &rpc->request;
    connection *owner = rpc->connection = asked->from;
    rpc->id = asked->id;
    rpc->message = asked->message.owner;
    asked->message.owner = NULL;
    req->deadline_ns = req->call.timeout_ns == NEVER ? NEVER : req->admitted_ns + req->call.timeout_ns;
    req->path = connection_flow(owner);
    req->call.take_results = encode_reply;
    for_each_region(&req->call, mappings_hold);
    LIST_INSERT_HEAD(&owner->requests, rpc, in_connection);
    owner->in_flight++;
    owner->bytes_in_flight += rpc->reserved_bytes;
    admission_count(self, owner, 1);
}

/* A tiny request runs on the loop, unless its client pipelines and there are cores for workers to help. The
 * benchmark row `small` gains from it. */
static bool runs_on_the_loop(const connection *owner, const request *req) {
    bool pipelined = message_buffer_held(&owner->in.buffer) > 0 || owner->in_flight > 1;
    return request_backend(req) == BACKEND_CPU && request_is_tiny(req) &&
           !(pipelined && owner->set->settings->threads > 2);
}

static void submit(admission *self, request *req) {
    schedule_deadline(self, req->deadline_ns, req->admitted_ns);
    if (request_backend(req) != BACKEND_CPU) {
        uint64_t end =
            req->admitted_ns + polling_gpu_window_ns(req->pool->engine.options.spin_ns,
                                                     op_job_duration_us(&req->call.job, BACKEND_CUDA));
        if (self->admitted == 1 || end > self->gpu_polled_until_ns)
            self->gpu_polled_until_ns = end;
        self->reads_gpu_memory = op_job_reads_gpu_memory(&req->call.job);
    }
    if (self->unqueued_count == MAX_UNQUEUED ||
        (self->unqueued_count > 0 && self->unqueued[0]->pool != req->pool))
        admission_flush(self);
    self->unqueued[self->unqueued_count++] = req;
}

bool admission_admit(admission *self, invocation *asked, const op *method, error *err) {
    rpc_request *rpc = malloc(sizeof *rpc);
    if (!rpc)
        return FAIL(err, KILN_OUT_OF_MEMORY, "there is no memory for the request");
    request *req = &rpc->request;
    memset(rpc, 0, offsetof(rpc_request, request.call));
    engine_call_init(&req->call, method, self->clients->settings->max_message_bytes);
    req->admitted_ns = now_ns();
    if (!validate(self, asked, rpc)) {
        *err = req->call.job.err;
        writer_free(&rpc->reply);
        free(rpc);
        return false;
    }
    register_request(self, asked, rpc);
    if (req->deadline_ns <= req->admitted_ns) {
        admission_end(self, req);
    } else if (runs_on_the_loop(asked->from, req)) {
        admission_flush(self);
        worker_pool_run_here(req->pool, req);
        admission_end(self, req);
    } else {
        submit(self, req);
    }
    return true;
}
