#include "server/server.h"

#include "server/observe/log.h"
#include "server/report/status_methods.h"
#include "server/rpc/schema.h"
#include "server/rpc/session.h"

#include <inttypes.h>
#include <stdlib.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

enum { LAST_REPLIES_MS = 2000, ZONE_BYTES = 8192 };

static void flush(connection_set *clients);

static void give_up_draining(uv_timer_t *timer) {
    server *self = timer->data;
    log_line(LOG_LEVEL_WARNING, "closing %" PRIu64 " connections that are still owed replies",
             connections_hold(&self->clients, RESOURCE_CONNECTIONS));
    for (connection *client = LIST_FIRST(&self->clients.all); client; client = LIST_NEXT(client, in_all))
        connection_break(client);
    flush(&self->clients);
}

static void stop_admitted(uv_timer_t *timer) {
    server *self = timer->data;
    for (connection *client = LIST_FIRST(&self->clients.all); client; client = LIST_NEXT(client, in_all))
        admission_stop_all(&self->admission, client, KILN_SHUTTING_DOWN);
    uv_timer_start(timer, give_up_draining, LAST_REPLIES_MS, 0);
    flush(&self->clients);
}

static void start_draining(server *self) {
    if (self->clients.draining)
        return;
    self->clients.draining = true;
    sd_notify(0, "STOPPING=1");
    is_stopping = true;
    signals_exit_within(self->settings.drain_ms + LAST_REPLIES_MS + CLEAN_UP_MS);
    acceptor_close(&self->acceptor);
    uv_timer_start(&self->drain_timer, stop_admitted, self->settings.drain_ms, 0);
}

/* Stops clients from sending more. What they have sent is still read and answered, so none is left in doubt
 * about a request. */
static void shut_inputs(server *self) {
    self->inputs_shut = true;
    /* After a fault everyone waits for the next daemon, so a client that does not read is not waited for. */
    if (self->failed)
        uv_timer_start(&self->drain_timer, give_up_draining, LAST_REPLIES_MS, 0);
    for (connection *client = LIST_FIRST(&self->clients.all); client; client = LIST_NEXT(client, in_all))
        if (client->phase < CONNECTION_CLOSING)
            shutdown(client->socket, SHUT_RD);
}

static void on_signal(uv_signal_t *handle, int number) {
    log_line(LOG_LEVEL_INFO, "shutting down on SIG%s",
             number == SIGTERM  ? "TERM"
             : number == SIGINT ? "INT"
                                : "HUP");
    start_draining(handle->data);
}

static void fail(server *self, const error *cause, const char *reason) {
    if (self->failed)
        return;
    log_line(LOG_LEVEL_ERROR, "%s; exiting, since %s", cause->message, reason);
    self->failed = true;
    start_draining(self);
}

static void on_gpu_needs_restart(void *context, const error *why) {
    fail(context, why, "only a new process can open the GPU");
}

static void on_unreachable(void *context, const error *why) {
    fail(context, why, "no client can reach the daemon");
}

/* The stack has the newest request on top, so it is reversed first. */
static void end_completed(server *self) {
    request *oldest = NULL;
    for (request *req = atomic_exchange(&self->completed, NULL), *next; req; req = next) {
        next = req->next_completed;
        req->next_completed = oldest;
        oldest = req;
    }
    for (request *req = oldest, *next; req; req = next) {
        next = req->next_completed;
        if (req->is_health_probe)
            health_end_probe(&self->health, req);
        else
            admission_end(&self->admission, req);
    }
    if (self->admission.device_fault.code != KILN_OK)
        fail(self, &self->admission.device_fault, "only a new process can use it again");
}

/* The time that workers take belongs to the spell. */
static void note_work(server *self) {
    uint64_t now = now_ns();
    polling_note_work(&self->spell, self->settings.spin_us * MICROSECOND_NS,
                      self->awaits_workers ? self->spell.end_ns : now, now);
    self->awaits_workers = self->admission.admitted > 0;
}

static void flush(connection_set *clients) {
    server *self = CONTAINER_OF(clients, server, clients);
    if (atomic_load(&self->completed))
        end_completed(self);
    if (session_flush_all(clients))
        note_work(self);
    heap_note_use(&self->heap, connections_hold(clients, RESOURCE_BYTES));
}

static void on_wake(uv_async_t *wake) {
    flush(&((server *)wake->data)->clients);
}

static void on_expected(void *context) {
    server *self = context;
    self->expected_until_ns = now_ns() + self->settings.spin_us * MICROSECOND_NS;
    uv_async_send(&self->wake);
}

static void complete(void *context, request *req) {
    server *self = context;
    request *head = atomic_load(&self->completed);
    do
        req->next_completed = head;
    while (!atomic_compare_exchange_weak(&self->completed, &head, req));
    if (!atomic_load(&self->is_polling))
        uv_async_send(&self->wake);
}

completion server_completion(server *self) {
    return (completion){complete, self, on_expected, &is_stopping};
}

/* The loop follows proto/polling.h: it polls after work, around a predicted request, and for as long as a
 * worker polls a GPU, unless requests are sparse and in host memory. The benchmark row `small` gains from it.
 */
static void run_once(server *self) {
    const uint64_t last_busy = self->spell.end_ns, now = now_ns(),
                   window_ns = self->settings.spin_us * MICROSECOND_NS;
    const bool awaits_gpu = self->admission.admitted > 0 && now < self->admission.gpu_polled_until_ns &&
                            (self->admission.reads_gpu_memory || polling_is_busy(&self->spell, window_ns));
    const bool polls =
        now < polling_end(&self->spell, window_ns) || now < self->expected_until_ns || awaits_gpu;
    if (polls != atomic_load(&self->is_polling))
        atomic_store(&self->is_polling, polls);
    self->clients.loop_round++;
    uv_run(&self->loop, polls || atomic_load(&self->completed) ? UV_RUN_NOWAIT : UV_RUN_ONCE);
    flush(&self->clients);
    if (polls && self->spell.end_ns == last_busy)
        sched_yield();
}

bool server_run(server *self, const address *where, error *err) {
    int status = signals_watch(self->signals, &self->loop, on_signal, self);
    if (status != 0)
        return FAIL(err, KILN_SYSTEM, "signals cannot be watched: %s", uv_strerror(status));
    if (is_stopping)
        return true;
    if (self->settings.metrics_port && !metrics_listener_open(&self->metrics_listener, &self->report, err))
        return false;
    if (!acceptor_open(&self->acceptor, where, err))
        return false;
    watchdog_start(&self->watchdog, &self->loop);
    gpu_retry_start(&self->gpu_retry, &self->loop);
    sd_notify(0, "READY=1");

    while (!self->clients.draining || !LIST_EMPTY(&self->clients.all) || self->regions.count > 0 ||
           self->admission.admitted > 0 || self->gpu_retry.is_trying) {
        if (self->clients.draining && self->admission.admitted == 0 && !self->inputs_shut)
            shut_inputs(self);
        run_once(self);
    }
    return true;
}

/* Gives each module its neighbours, and the dispatcher its table of methods. */
static void connect_modules(server *self) {
    /* `cancel` and `region.unmap` work during a shutdown, since they only hasten the end of what was
     * admitted. */
    const builtin builtins[BUILTIN_COUNT] = {
        {"info", method_info, &self->report, METHOD_NO_PARAMS},
        {"stats", method_stats, &self->report, METHOD_NO_PARAMS},
        {"metrics", method_metrics, &self->report, METHOD_NO_PARAMS},
        {"tuning", method_tuning, &self->report, METHOD_NO_PARAMS},
        {"health", method_health, &self->health, METHOD_NO_PARAMS},
        {"cancel", method_cancel, &self->admission, METHOD_WHILE_DRAINING},
        {"region.map", method_map, &self->regions, METHOD_TAKES_DESCRIPTOR},
        {"region.map_cuda", method_map_cuda, &self->regions, 0},
        {"region.unmap", method_unmap, &self->regions, METHOD_WHILE_DRAINING},
        {"plan", method_plan, NULL, 0},
    };
    const char *names[BUILTIN_COUNT];
    for (size_t i = 0; i < BUILTIN_COUNT; i++) {
        self->builtins[i] = builtins[i];
        names[i] = builtins[i].name;
    }
    self->clients = (connection_set){.settings = &self->settings,
                                     .loop = &self->loop,
                                     .metrics = metrics_create(names, BUILTIN_COUNT),
                                     .dispatcher = &self->dispatcher,
                                     .flush = flush};
    admission_init(&self->admission, &self->clients, &self->pools, &self->watchdog);
    self->watchdog = (watchdog){.pools = &self->pools,
                                .admitted = &self->admission.admitted,
                                .on_hang = health_fail_all,
                                .context = &self->health};
    self->regions = (mappings){.loop = &self->loop, .pools = &self->pools};
    self->acceptor = (acceptor){.clients = &self->clients, .on_unreachable = on_unreachable, .context = self};
    self->gpu_retry =
        (gpu_retry){.pools = &self->pools, .on_needs_restart = on_gpu_needs_restart, .context = self};
    self->health = (health){.admission = &self->admission};
    self->dispatcher = (dispatcher){.admission = &self->admission, .builtins = self->builtins};
    self->report = (report_sources){&self->admission, &self->regions};
}

bool server_init(server *self, const config *settings, error *err) {
    *self = (server){.settings = *settings};
    int status = uv_loop_init(&self->loop);
    if (status == 0)
        status = uv_async_init(&self->loop, &self->wake, on_wake);
    if (status == 0) {
        connect_modules(self);
        status = hangups_open(&self->clients.hangups, &self->loop, session_on_hangup);
    }
    if (status != 0 || !self->clients.metrics || !msgpack_zone_init(&self->dispatcher.zone, ZONE_BYTES))
        return FAIL(err, KILN_SYSTEM, "the event loop cannot be set up: %s",
                    uv_strerror(status ? status : UV_ENOMEM));
    uv_timer_init(&self->loop, &self->drain_timer);
    heap_init(&self->heap, &self->loop, self->settings.idle_ms);
    self->wake.data = self->drain_timer.data = self;
    return true;
}

static void close_handle(uv_handle_t *handle, void *unused) {
    (void)unused;
    if (!uv_is_closing(handle))
        uv_close(handle, NULL);
}

void server_destroy(server *self) {
    reject_linger_clear(&self->acceptor.rejected);
    metrics_listener_close_scrapers(&self->metrics_listener);
    uv_walk(&self->loop, close_handle, NULL);
    uv_run(&self->loop, UV_RUN_DEFAULT);
    uv_loop_close(&self->loop);
    close(self->clients.hangups.epoll);
    msgpack_zone_destroy(&self->dispatcher.zone);
    free(self->clients.metrics);
}
