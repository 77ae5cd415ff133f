/* The daemon's event loop, which owns the modules of server/ and connects them. */
#ifndef KILN_SERVER_SERVER_H
#define KILN_SERVER_SERVER_H

#include "server/heap.h"
#include "server/net/acceptor.h"
#include "server/report/metrics_listener.h"
#include "server/rpc/dispatch.h"
#include "server/rpc/health.h"
#include "server/sched/gpu_retry.h"
#include "server/signals.h"

enum { BUILTIN_COUNT = 10 };

typedef struct server {
    config settings;
    worker_pools pools;
    watchdog watchdog;
    heap heap;
    connection_set clients;
    acceptor acceptor;
    gpu_retry gpu_retry;
    admission admission;
    mappings regions;
    health health;
    dispatcher dispatcher;
    builtin builtins[BUILTIN_COUNT + 1];
    report_sources report;
    metrics_listener metrics_listener;

    uv_loop_t loop;
    uv_timer_t drain_timer;
    uv_signal_t signals[STOP_SIGNAL_COUNT];
    busy_spell spell;
    bool awaits_workers;                 /* requests were in flight when the spell last grew */
    _Atomic(uint64_t) expected_until_ns; /* a request is predicted */
    bool inputs_shut, failed;

    /* Workers push completed requests on this stack, and wake the loop only when it is not polling. */
    _Atomic(request *) completed;
    atomic_bool is_polling;
    uv_async_t wake;
} server;

bool server_init(server *self, const config *settings, error *err);

/* Gives the callbacks through which the worker pools reach the loop. */
completion server_completion(server *self);

/* Serves until a signal or a failure, and then until what was admitted is answered. */
bool server_run(server *self, const address *where, error *err);

/* The worker pools must have stopped. */
void server_destroy(server *self);

#endif
