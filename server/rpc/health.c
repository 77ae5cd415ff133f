#include "server/rpc/health.h"

#include "engine/warmup.h"
#include "proto/clock.h"
#include "proto/value.h"
#include "server/net/quota.h"
#include "server/net/reply.h"
#include "server/server.h"

#include <stdlib.h>

typedef struct probe {
    request call; /* first, so that each converts to the other */
    struct health_check *check;
    uint64_t elapsed_ns;
} probe;

typedef struct health_check {
    LIST_ENTRY(health_check) in_server;
    connection *asker; /* NULL once it has its answer */
    uint64_t id;
    const char *method;
    size_t count, running;
    probe probes[];
} health_check;

static void let_asker_go(health_check *check) {
    check->asker->in_flight--;
    check->asker = NULL;
    LIST_REMOVE(check, in_server);
}

static void fail(health_check *check, const error *trouble) {
    connection_refuse(check->asker, check->id, check->method, trouble);
    let_asker_go(check);
}

static void succeed(health_check *check) {
    writer out = {0};
    reply_begin_result(&out, check->id, 2);
    write_string_field(&out, "status", "ok");
    write_string(&out, "checked");
    write_array(&out, check->count);
    for (const probe *one = check->probes; one < check->probes + check->count; one++) {
        write_map(&out, 2);
        write_string_field(&out, "device", one->call.engine->device->name);
        write_uint_field(&out, "us", one->elapsed_ns / 1000);
    }
    connection_reply(check->asker, &out);
    let_asker_go(check);
}

static void free_check(health_check *check) {
    for (size_t i = 0; i < check->count; i++)
        sample_free(&check->probes[i].call);
    free(check);
}

void health_end_probe(server *self, request *call) {
    health_check *check = ((probe *)call)->check;
    ((probe *)call)->elapsed_ns = now_ns() - call->admitted_ns;
    /* Memory that requests have taken makes a daemon busy, not ill. */
    if (call->job.err.code == KILN_OUT_OF_MEMORY || call->job.err.code == KILN_TOO_LARGE)
        call->job.err.code = KILN_OVERLOADED;
    if (check->asker && call->job.err.code != KILN_OK)
        fail(check, &call->job.err);
    if (call->job.err.code == KILN_DEVICE)
        server_fail(self, &call->job.err);
    if (--check->running > 0)
        return;
    if (check->asker)
        succeed(check);
    self->admitted--;
    free_check(check);
}

void health_fail_all(server *self, const error *trouble) {
    for (health_check *check = LIST_FIRST(&self->health_checks), *next; check; check = next) {
        next = LIST_NEXT(check, in_server);
        fail(check, trouble);
    }
}

static health_check *create_check(server *self, error *err) {
    health_check *check = calloc(1, sizeof *check + self->engines.slot_count * sizeof(probe));
    error_set(err, KILN_OUT_OF_MEMORY, "there is no memory for the check");
    for (size_t slot = 0; check && slot < self->engines.slot_count; slot++) {
        engine *target = engines_at(&self->engines, slot);
        if (!target)
            continue;
        probe *one = &check->probes[check->count++];
        one->check = check;
        one->call =
            (request){.op = op_registry[0], .engine = target, .is_probe = true, .admitted_ns = now_ns()};
        if (!sample_prepare(&one->call, 0)) {
            free_check(check);
            return NULL;
        }
    }
    return check;
}

bool method_health(invocation *asked, error *err) {
    server *self = asked->from->server;
    if (!value_match_keys(asked->params, "health", NULL, 0, NULL, err))
        return false;
    if (self->watch.hung_workers > 0) {
        *err = self->watch.trouble;
        return false;
    }
    health_check *check = quota_admit_one_more(self, err) ? create_check(self, err) : NULL;
    if (!check)
        return false;
    check->asker = asked->from;
    check->id = asked->id;
    check->method = asked->method;
    check->running = check->count;
    LIST_INSERT_HEAD(&self->health_checks, check, in_server);
    asked->from->in_flight++;
    self->admitted++;
    watch_work(self);
    for (size_t i = 0; i < check->count; i++)
        engine_submit(check->probes[i].call.engine, &check->probes[i].call, false);
    return true;
}
