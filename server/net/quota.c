#include "server/net/quota.h"

#include "proto/clock.h"
#include "server/observe/log.h"
#include "server/server.h"

#include <inttypes.h>

void quota_account(connection *client) {
    size_t held = inbox_extra_bytes(&client->in) + client->bytes_in_flight + client->out.bytes;
    client->server->bytes_held += held - client->bytes_held;
    client->bytes_held = held;
}

/* Only memory that waits for the client counts, not that which waits for the daemon. */
static size_t stalled_bytes(const connection *client, uint64_t now) {
    if (client->broken || client->phase >= CONNECTION_CLOSING ||
        now - client->moved_ns < client->server->settings.stall_ms * 1000000)
        return 0;
    return client->out.bytes + (client->events & UV_READABLE ? inbox_extra_bytes(&client->in) : 0);
}

static bool evict_the_worst(server *self, const connection *spared) {
    uint64_t now = now_ns();
    connection *worst = NULL;
    size_t most = BYTES_ALWAYS_GRANTED;
    for (connection *client = LIST_FIRST(&self->connections); client; client = LIST_NEXT(client, in_server)) {
        if (client != spared && stalled_bytes(client, now) > most) {
            most = stalled_bytes(client, now);
            worst = client;
        }
    }
    if (!worst)
        return false;
    log_line(LOG_LEVEL_WARNING,
             "closing the connection of process %d, which has stalled with %zu bytes that others need",
             worst->process, most);
    self->connections_evicted++;
    inbox_destroy(&worst->in);
    outbox_destroy(&worst->out);
    quota_account(worst);
    connection_break(worst);
    return true;
}

bool quota_find_room(connection *client, size_t bytes, error *err) {
    server *self = client->server;
    quota_account(client);
    if (client->bytes_held + bytes <= BYTES_ALWAYS_GRANTED)
        return true;
    /* One request alone always fits, or it would be sent again for ever. */
    while (self->bytes_held + bytes > self->settings.max_total_bytes &&
           (self->bytes_held > client->bytes_held || client->in_flight > 0 || client->out.bytes > 0))
        if (!evict_the_worst(self, client))
            return FAIL(err, KILN_OVERLOADED,
                        "the messages of all clients would take %zu bytes and the limit, max_total_bytes, is "
                        "%" PRIu64,
                        self->bytes_held + bytes, self->settings.max_total_bytes);
    return true;
}

bool quota_admit_one_more(const server *self, error *err) {
    return self->admitted < self->settings.max_total_requests ||
           FAIL(err, KILN_OVERLOADED,
                "this would be request number %zu in flight and the limit, max_total_requests, is %" PRIu64,
                self->admitted + 1, self->settings.max_total_requests);
}

bool quota_admit_work(const server *self, request *call) {
    const engine *target = call->engine;
    double work_us = op_job_duration_us(&call->job, target->device->backend);
    if (work_us > 1e3 * (double)self->settings.max_work_ms)
        return FAIL(&call->job.err, KILN_TOO_LARGE,
                    "the request would take about %.0f ms on %s and the limit, max_work_ms, is %" PRIu64,
                    work_us / 1e3, target->device->name, self->settings.max_work_ms);
    if (work_us <= BATCH_BUDGET_US)
        return true;
    /* A long request may wait long for a worker, so it hears now what that would tell it. */
    op_job *job = &call->job;
    op_batch alone = {.jobs = &job, .count = 1, .thread_pool = target->thread_pool};
    call->op->backends[target->device->backend].measure(&alone);
    return memory_could_supply(&target->pool, MEMORY_DEVICE, alone.memory[OP_WORKSPACE].wanted,
                               &call->job.err);
}
