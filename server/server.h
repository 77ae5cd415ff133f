/* The daemon's loop, and the state that its thread owns. */
#ifndef KILN_SERVER_SERVER_H
#define KILN_SERVER_SERVER_H

#include "server/net/connection.h"
#include "server/net/listener.h"
#include "server/net/reject_linger.h"
#include "server/observe/metrics.h"
#include "server/report/metrics_listener.h"
#include "server/sched/router.h"
#include "server/sched/worker_pools.h"
#include "server/watchdog.h"

#include <msgpack.h>

struct server {
    config settings;
    engines engines;
    watch watch;
    metrics *metrics;
    metrics_listener *scraped; /* NULL without one */
    router routes;

    uv_loop_t loop;
    msgpack_zone zone; /* of the message being decoded */
    listener entrance;
    uv_poll_t accepting;
    doorstep turned_away;
    uv_timer_t accept_retry, deadline_timer, drain_timer;
    uv_signal_t signals[2];
    uint64_t next_deadline_ns, last_busy_ns;
    uint64_t gpu_polled_until_ns; /* counts while any request is admitted */

    /* From the workers. They wake the loop only when it is not polling. */
    _Atomic(request *) completed;
    atomic_bool polling;
    uv_async_t wake;

    LIST_HEAD(, connection) connections, touched;
    LIST_HEAD(, health_check) health_checks;
    bool draining, inputs_shut, failed;

    uint64_t requests, errors, last_region_id, connections_refused, connections_evicted;
    size_t admitted, connection_count, region_count, region_bytes, bytes_held;
};

/* From here on a termination signal is kept for server_run. */
bool server_init(server *self, const config *settings, error *err);

/* For the engines. */
completion server_completion(server *self);

/* Serves until a signal or a failure, and then until what was admitted is answered. */
bool server_run(server *self, const address *where, error *err);

/* After the engines have stopped. */
void server_destroy(server *self);

/* Ends completed requests, and settles every connection that has been touched. */
void server_settle(server *self);

/* Keeps the loop awake for the answer to a request that has just been admitted. */
void server_await_gpu(server *self, const request *call);

/* A device has failed, and only a new process can use it again. */
void server_fail(server *self, const error *fault);

#endif
