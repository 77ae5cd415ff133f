#include "server/server.h"

#include "proto/clock.h"
#include "server/observe/log.h"
#include "server/rpc/admission.h"
#include "server/rpc/health.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

enum { ACCEPT_RETRY_MS = 100, LAST_REPLIES_MS = 2000, CLEAN_UP_MS = 800, ZONE_BYTES = 8192 };

static void on_connection(uv_poll_t *poll, int status, int events);

static void resume_accepting(uv_timer_t *timer) {
    server *self = timer->data;
    uv_poll_start(&self->accepting, UV_READABLE, on_connection);
}

/* False if connections may be left waiting, for want of descriptors or memory. */
static bool accept_all(server *self) {
    for (;;) {
        int socket = accept4(self->entrance.socket, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (socket >= 0 && self->connection_count >= self->settings.max_connections)
            doorstep_turn_away(self, socket);
        else if (socket >= 0)
            connection_open(self, socket);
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
    server_settle(self);
}

static void give_up_draining(uv_timer_t *timer) {
    server *self = timer->data;
    log_line(LOG_LEVEL_WARNING, "closing %zu connections that are still owed replies",
             self->connection_count);
    for (connection *client = LIST_FIRST(&self->connections); client; client = LIST_NEXT(client, in_server))
        connection_break(client);
    server_settle(self);
}

static void stop_admitted(uv_timer_t *timer) {
    server *self = timer->data;
    for (connection *client = LIST_FIRST(&self->connections); client; client = LIST_NEXT(client, in_server))
        admission_stop_all(client, KILN_SHUTTING_DOWN);
    uv_timer_start(timer, give_up_draining, LAST_REPLIES_MS, 0);
    server_settle(self);
}

static void exit_at_once(int number) {
    (void)number;
    static const char why[] = "kilnd: a worker has not stopped in time; exiting without it\n";
    (void)!write(STDERR_FILENO, why, sizeof why - 1);
    _exit(EXIT_FAILURE);
}

/* By a signal, since any thread may be the one that is stuck. */
static void exit_within(uint64_t limit_ms) {
    signal(SIGALRM, exit_at_once);
    struct itimerval limit = {.it_value = {(time_t)(limit_ms / 1000), (suseconds_t)(limit_ms % 1000 * 1000)}};
    setitimer(ITIMER_REAL, &limit, NULL);
}

static void start_draining(server *self) {
    if (self->draining)
        return;
    self->draining = true;
    sd_notify(0, "STOPPING=1");
    exit_within(self->settings.drain_ms + LAST_REPLIES_MS + CLEAN_UP_MS);
    listener_withdraw(&self->entrance);
    if (!self->entrance.inherited)
        accept_all(self);
    uv_timer_stop(&self->accept_retry);
    uv_close((uv_handle_t *)&self->accepting, NULL);
    close(self->entrance.socket);
    uv_timer_start(&self->drain_timer, stop_admitted, self->settings.drain_ms, 0);
}

/* Clients can then send no more, and what they have sent is still read and answered. So none is left in doubt
 * about a request. */
static void shut_inputs(server *self) {
    self->inputs_shut = true;
    /* After a fault everyone waits for the next daemon, so a client that does not read is not waited for. */
    if (self->failed)
        uv_timer_start(&self->drain_timer, give_up_draining, LAST_REPLIES_MS, 0);
    for (connection *client = LIST_FIRST(&self->connections); client; client = LIST_NEXT(client, in_server))
        if (client->phase < CONNECTION_CLOSING)
            shutdown(client->socket, SHUT_RD);
}

void server_fail(server *self, const error *fault) {
    if (!self->failed)
        log_line(LOG_LEVEL_ERROR, "%s; exiting, since only a new process can use it again", fault->message);
    self->failed = true;
    start_draining(self);
}

static void on_signal(uv_signal_t *handle, int number) {
    log_line(LOG_LEVEL_INFO, "shutting down on %s", number == SIGTERM ? "SIGTERM" : "SIGINT");
    start_draining(handle->data);
}

static void end_completed(server *self) {
    request *oldest = NULL;
    for (request *call = atomic_exchange(&self->completed, NULL), *next; call; call = next) {
        next = call->next_completed;
        call->next_completed = oldest;
        oldest = call;
    }
    for (request *call = oldest, *next; call; call = next) {
        next = call->next_completed;
        if (call->is_probe)
            health_end_probe(self, call);
        else
            admission_end(call);
    }
}

void server_settle(server *self) {
    if (atomic_load(&self->completed))
        end_completed(self);
    if (LIST_EMPTY(&self->touched))
        return;
    for (connection *client; (client = LIST_FIRST(&self->touched));) {
        LIST_REMOVE(client, in_touched);
        client->touched = false;
        connection_settle(client);
    }
    self->last_busy_ns = now_ns();
}

static void on_wake(uv_async_t *wake) {
    server *self = wake->data;
    self->last_busy_ns = now_ns();
    server_settle(self);
}

static void expect(void *context) {
    uv_async_send(&((server *)context)->wake);
}

static void complete(void *context, request *call) {
    server *self = context;
    request *head = atomic_load(&self->completed);
    do
        call->next_completed = head;
    while (!atomic_compare_exchange_weak(&self->completed, &head, call));
    if (!atomic_load(&self->polling))
        uv_async_send(&self->wake);
}

completion server_completion(server *self) {
    return (completion){complete, self, expect};
}

void server_await_gpu(server *self, const request *call) {
    uint64_t end = call->admitted_ns + executor_polling_ns(self->settings.spin_us * 1000,
                                                           op_job_duration_us(&call->job, BACKEND_CUDA));
    if (self->admitted == 1 || end > self->gpu_polled_until_ns)
        self->gpu_polled_until_ns = end;
}

/* Polls for a moment after any work, and while a worker polls a GPU, since a wake-up costs more than a small
 * request. */
static void turn(server *self) {
    uint64_t last_busy = self->last_busy_ns, now = now_ns();
    bool polls = now < last_busy + self->settings.spin_us * 1000 ||
                 (self->admitted > 0 && now < self->gpu_polled_until_ns);
    if (polls != atomic_load(&self->polling))
        atomic_store(&self->polling, polls);
    uv_run(&self->loop, polls || atomic_load(&self->completed) ? UV_RUN_NOWAIT : UV_RUN_ONCE);
    server_settle(self);
    if (polls && self->last_busy_ns == last_busy)
        sched_yield();
}

bool server_run(server *self, const address *where, error *err) {
    for (size_t slot = 0; slot <= FIRST_GPU_SLOT && slot < self->engines.slot_count; slot++)
        self->routes.launch_us[self->engines.devices[slot]->backend] = self->engines.devices[slot]->launch_us;
    self->routes.threads = (double)self->settings.threads;
    if (self->settings.metrics_port && !(self->scraped = metrics_listener_open(self, err)))
        return false;
    if (!listener_open(&self->entrance, where, err))
        return false;
    int status = uv_poll_init(&self->loop, &self->accepting, self->entrance.socket);
    if (status != 0) {
        listener_withdraw(&self->entrance);
        close(self->entrance.socket);
        return FAIL(err, KILN_SYSTEM, "the socket cannot be watched: %s", uv_strerror(status));
    }
    self->accepting.data = self;
    uv_poll_start(&self->accepting, UV_READABLE, on_connection);
    log_line(LOG_LEVEL_INFO, "listening on %s", self->entrance.where.socket.sun_path);
    watch_start(self);
    sd_notify(0, "READY=1");

    while (!self->draining || !LIST_EMPTY(&self->connections) || self->region_count > 0 ||
           self->admitted > 0) {
        if (self->draining && self->admitted == 0 && !self->inputs_shut)
            shut_inputs(self);
        turn(self);
    }
    return true;
}

bool server_init(server *self, const config *settings, error *err) {
    *self = (server){.settings = *settings, .next_deadline_ns = NEVER, .metrics = metrics_create()};
    int status = uv_loop_init(&self->loop);
    if (status == 0)
        status = uv_async_init(&self->loop, &self->wake, on_wake);
    for (int i = 0; i < 2 && status == 0; i++) {
        self->signals[i].data = self;
        status = uv_signal_init(&self->loop, &self->signals[i]);
        if (status == 0)
            status = uv_signal_start(&self->signals[i], on_signal, i == 0 ? SIGTERM : SIGINT);
    }
    if (status != 0 || !self->metrics || !msgpack_zone_init(&self->zone, ZONE_BYTES))
        return FAIL(err, KILN_SYSTEM, "the event loop cannot be set up: %s",
                    uv_strerror(status ? status : UV_ENOMEM));
    doorstep_init(&self->turned_away, &self->loop);
    uv_timer_init(&self->loop, &self->accept_retry);
    uv_timer_init(&self->loop, &self->deadline_timer);
    uv_timer_init(&self->loop, &self->drain_timer);
    self->wake.data = self->accept_retry.data = self->deadline_timer.data = self->drain_timer.data = self;
    return true;
}

static void close_handle(uv_handle_t *handle, void *unused) {
    (void)unused;
    if (!uv_is_closing(handle))
        uv_close(handle, NULL);
}

void server_destroy(server *self) {
    doorstep_clear(&self->turned_away);
    metrics_listener_close(self->scraped);
    uv_walk(&self->loop, close_handle, NULL);
    uv_run(&self->loop, UV_RUN_DEFAULT);
    uv_loop_close(&self->loop);
    msgpack_zone_destroy(&self->zone);
    metrics_destroy(self->metrics);
}
