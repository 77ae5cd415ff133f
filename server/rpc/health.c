#include "server/rpc/health.h"

#include "proto/clock.h"
#include "server/net/reply.h"

#include <stdlib.h>

typedef struct probe {
    request request; /* first, so that each converts to the other */
    struct health_check *check;
    uint64_t elapsed_ns;
} probe;

typedef struct health_check {
    LIST_ENTRY(health_check) in_unanswered;
    connection *client; /* counts the check as in flight until every probe is back */
    bool is_answered;
    uint64_t id;
    const char *method;
    size_t count, running;
    probe probes[];
} health_check;

static void mark_answered(health_check *check) {
    check->is_answered = true;
    LIST_REMOVE(check, in_unanswered);
}

static void fail(health_check *check, const error *cause) {
    connection_refuse(check->client, check->id, check->method, cause);
    mark_answered(check);
}

static void succeed(health_check *check, worker_pools *pools) {
    writer out = {0};
    reply_begin_result(&out, check->id, 3);
    write_string_field(&out, "status", "ok");
    write_string(&out, "checked");
    write_array(&out, check->count);
    for (const probe *one = check->probes; one < check->probes + check->count; one++) {
        write_map(&out, 2);
        write_string_field(&out, "device", one->request.pool->engine.device->name);
        write_uint_field(&out, "us", one->elapsed_ns / 1000);
    }
    write_string_field(&out, "gpu", worker_pools_at(pools, FIRST_GPU_SLOT) ? "open" : "none");
    connection_reply(check->client, &out);
    mark_answered(check);
}

static void free_check(health_check *check) {
    for (size_t i = 0; i < check->count; i++)
        engine_free_sample(&check->probes[i].request.call);
    free(check);
}

void health_end_probe(health *self, request *req) {
    engine_call *call = &req->call;
    health_check *check = ((probe *)req)->check;
    ((probe *)req)->elapsed_ns = now_ns() - req->admitted_ns;
    /* A probe that finds the memory taken by requests shows a busy daemon, not a broken one. */
    if (call->job.err.code == KILN_OUT_OF_MEMORY || call->job.err.code == KILN_TOO_LARGE)
        call->job.err.code = KILN_OVERLOADED;
    if (!check->is_answered && call->job.err.code != KILN_OK)
        fail(check, &call->job.err);
    admission_note_fault(self->admission, &call->job.err);
    if (--check->running > 0)
        return;
    if (!check->is_answered)
        succeed(check, self->admission->pools);
    check->client->in_flight--;
    admission_count(self->admission, check->client, -1);
    connection_mark_dirty(check->client);
    free_check(check);
}

void health_fail_all(void *module, const error *hang) {
    health *self = module;
    for (health_check *check = LIST_FIRST(&self->unanswered), *next; check; check = next) {
        next = LIST_NEXT(check, in_unanswered);
        fail(check, hang);
    }
    self->admission->clients->flush(self->admission->clients);
}

static health_check *create_check(worker_pools *pools, const connection *client, error *err) {
    health_check *check = calloc(1, sizeof *check + pools->slot_count * sizeof(probe));
    error_set(err, KILN_OUT_OF_MEMORY, "there is no memory for the check");
    for (size_t slot = 0; check && slot < pools->slot_count; slot++) {
        worker_pool *target = worker_pools_at(pools, slot);
        if (!target)
            continue;
        probe *one = &check->probes[check->count++];
        one->check = check;
        one->request = (request){.pool = target,
                                 .path = connection_flow(client),
                                 .is_health_probe = true,
                                 .admitted_ns = now_ns(),
                                 .deadline_ns = NEVER};
        if (!engine_make_sample(&one->request.call, op_registry[0], 0)) {
            free_check(check);
            return NULL;
        }
    }
    return check;
}

bool method_health(void *module, invocation *asked, error *err) {
    health *self = module;
    worker_pools *pools = self->admission->pools;
    const watchdog *watcher = self->admission->watchdog;
    if (watcher->hung_workers > 0 || worker_pools_gpu_is_lost(pools)) {
        *err = watcher->hung_workers > 0 ? watcher->hang : pools->lost_gpu;
        return false;
    }
    health_check *check =
        admission_has_capacity(asked->from, err) ? create_check(pools, asked->from, err) : NULL;
    if (!check)
        return false;
    check->client = asked->from;
    check->id = asked->id;
    check->method = asked->method;
    check->running = check->count;
    LIST_INSERT_HEAD(&self->unanswered, check, in_unanswered);
    asked->from->in_flight++;
    admission_count(self->admission, asked->from, 1);
    /* The last probe to end frees the check. */
    for (size_t i = 0, count = check->count; i < count; i++)
        if (admission_queue(self->admission, (request *[]){&check->probes[i].request}, 1) == 0)
            health_end_probe(self, &check->probes[i].request);
    return true;
}
