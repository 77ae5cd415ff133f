#include "server/server.h"

#include "server/observe/log.h"
#include "server/report/status_methods.h"
#include "server/rpc/schema.h"
#include "server/rpc/session.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/time.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

enum { ACCEPT_RETRY_MS = 100, LAST_REPLIES_MS = 2000, CLEAN_UP_MS = 800, ZONE_BYTES = 8192 };

static void on_connection(uv_poll_t *poll, int status, int events);
static void flush(connection_set *clients);

static void resume_accepting(uv_timer_t *timer) {
    server *self = timer->data;
    uv_poll_start(&self->accepting, UV_READABLE, on_connection);
}

/* False if connections may be left waiting, for want of descriptors or memory. */
static bool accept_all(server *self) {
    for (;;) {
        int socket = accept4(self->listener.socket, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (socket >= 0 && self->clients.open_count >= self->settings.max_connections)
            reject_linger_add(&self->rejected, &self->clients, socket);
        else if (socket >= 0)
            connection_open(&self->clients, socket);
        else if (errno != EINTR && errno != ECONNABORTED)
            return errno == EAGAIN;
    }
}

static void on_connection(uv_poll_t *poll, int status, int events) {
    (void)status, (void)events;
    server *self = poll->data;
    if (!accept_all(self)) {
        uv_poll_stop(poll);
        uv_timer_start(&self->accept_retry, resume_accepting, ACCEPT_RETRY_MS, 0);
    }
    flush(&self->clients);
}

static void give_up_draining(uv_timer_t *timer) {
    server *self = timer->data;
    log_line(LOG_LEVEL_WARNING, "closing %zu connections that are still owed replies",
             self->clients.open_count);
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

static void exit_at_once(int number) {
    (void)number;
    static const char why[] = "kilnd: a worker has not stopped in time; exiting without it\n";
    (void)!write(STDERR_FILENO, why, sizeof why - 1);
    _exit(EXIT_FAILURE);
}

/* A signal enforces the limit, since any thread may be the one that is stuck. */
static void exit_within(uint64_t limit_ms) {
    signal(SIGALRM, exit_at_once);
    struct itimerval limit = {.it_value = {(time_t)(limit_ms / 1000), (suseconds_t)(limit_ms % 1000 * 1000)}};
    setitimer(ITIMER_REAL, &limit, NULL);
}

static void start_draining(server *self) {
    if (self->clients.draining)
        return;
    self->clients.draining = true;
    sd_notify(0, "STOPPING=1");
    exit_within(self->settings.drain_ms + LAST_REPLIES_MS + CLEAN_UP_MS);
    listener_withdraw(&self->listener);
    if (!self->listener.inherited)
        accept_all(self);
    uv_timer_stop(&self->accept_retry);
    uv_close((uv_handle_t *)&self->accepting, NULL);
    close(self->listener.socket);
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
    log_line(LOG_LEVEL_INFO, "shutting down on %s", number == SIGTERM ? "SIGTERM" : "SIGINT");
    start_draining(handle->data);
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
    if (self->admission.device_fault.code != KILN_OK && !self->failed) {
        log_line(LOG_LEVEL_ERROR, "%s; exiting, since only a new process can use it again",
                 self->admission.device_fault.message);
        self->failed = true;
        start_draining(self);
    }
}

static void flush(connection_set *clients) {
    server *self = CONTAINER_OF(clients, server, clients);
    if (atomic_load(&self->completed))
        end_completed(self);
    if (session_flush_all(clients))
        self->last_busy_ns = now_ns();
}

static void on_wake(uv_async_t *wake) {
    server *self = wake->data;
    self->last_busy_ns = now_ns();
    flush(&self->clients);
}

static void on_expected(void *context) {
    uv_async_send(&((server *)context)->wake);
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
    return (completion){complete, self, on_expected};
}

/* The loop follows proto/polling.h: it polls for one window after any work or any predicted request, and for
 * as long as a worker polls a GPU. The benchmark row `small` gains from it. */
static void run_once(server *self) {
    uint64_t last_busy = self->last_busy_ns, now = now_ns();
    bool polls = now - last_busy < self->settings.spin_us * MICROSECOND_NS ||
                 (self->admission.admitted > 0 && now < self->admission.gpu_polled_until_ns);
    if (polls != atomic_load(&self->is_polling))
        atomic_store(&self->is_polling, polls);
    uv_run(&self->loop, polls || atomic_load(&self->completed) ? UV_RUN_NOWAIT : UV_RUN_ONCE);
    flush(&self->clients);
    if (polls && self->last_busy_ns == last_busy)
        sched_yield();
}

bool server_run(server *self, const address *where, error *err) {
    if (self->settings.metrics_port && !metrics_listener_open(&self->metrics_listener, &self->report, err))
        return false;
    if (!listener_open(&self->listener, where, err))
        return false;
    int status = uv_poll_init(&self->loop, &self->accepting, self->listener.socket);
    if (status != 0) {
        listener_withdraw(&self->listener);
        close(self->listener.socket);
        return FAIL(err, KILN_SYSTEM, "the socket cannot be watched: %s", uv_strerror(status));
    }
    self->accepting.data = self;
    uv_poll_start(&self->accepting, UV_READABLE, on_connection);
    log_line(LOG_LEVEL_INFO, "listening on %s", self->listener.where.socket.sun_path);
    watchdog_start(&self->watchdog, &self->loop);
    sd_notify(0, "READY=1");

    while (!self->clients.draining || !LIST_EMPTY(&self->clients.all) || self->regions.count > 0 ||
           self->admission.admitted > 0) {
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
    self->health = (health){.admission = &self->admission};
    self->dispatcher = (dispatcher){.admission = &self->admission, .builtins = self->builtins};
    self->report = (report_sources){&self->admission, &self->regions};
}

bool server_init(server *self, const config *settings, error *err) {
    *self = (server){.settings = *settings};
    int status = uv_loop_init(&self->loop);
    if (status == 0)
        status = uv_async_init(&self->loop, &self->wake, on_wake);
    for (int i = 0; i < 2 && status == 0; i++) {
        self->signals[i].data = self;
        status = uv_signal_init(&self->loop, &self->signals[i]);
        if (status == 0)
            status = uv_signal_start(&self->signals[i], on_signal, i == 0 ? SIGTERM : SIGINT);
    }
    if (status == 0)
        connect_modules(self);
    if (status != 0 || !self->clients.metrics || !msgpack_zone_init(&self->dispatcher.zone, ZONE_BYTES))
        return FAIL(err, KILN_SYSTEM, "the event loop cannot be set up: %s",
                    uv_strerror(status ? status : UV_ENOMEM));
    reject_linger_init(&self->rejected, &self->loop);
    uv_timer_init(&self->loop, &self->accept_retry);
    uv_timer_init(&self->loop, &self->drain_timer);
    self->wake.data = self->accept_retry.data = self->drain_timer.data = self;
    return true;
}

static void close_handle(uv_handle_t *handle, void *unused) {
    (void)unused;
    if (!uv_is_closing(handle))
        uv_close(handle, NULL);
}

void server_destroy(server *self) {
    reject_linger_clear(&self->rejected);
    metrics_listener_close_scrapers(&self->metrics_listener);
    uv_walk(&self->loop, close_handle, NULL);
    uv_run(&self->loop, UV_RUN_DEFAULT);
    uv_loop_close(&self->loop);
    msgpack_zone_destroy(&self->dispatcher.zone);
    free(self->clients.metrics);
}
