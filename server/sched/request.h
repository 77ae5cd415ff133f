/* A request is an engine's call together with the scheduler's state for it. The loop's thread owns it, except
 * between its queueing and its completion, when a worker does; meanwhile the loop touches only call.job.stop
 * and its own fields. */
#ifndef KILN_SERVER_SCHED_REQUEST_H
#define KILN_SERVER_SCHED_REQUEST_H

#include "engine/engine.h"

#include <sys/queue.h>

#define CONTAINER_OF(pointer, type, member) ((type *)(void *)((char *)(pointer)-offsetof(type, member)))

typedef struct request {
    /* The loop sets these before it queues the request. */
    struct worker_pool *pool;
    uint64_t admitted_ns, deadline_ns;
    bool routed; /* the router chose the pool, and is told how the request went */
    bool is_health_probe;

    /* The batcher uses these under its lock. */
    TAILQ_ENTRY(request) in_queue;
    bool queued;
    unsigned tier;
    double virtual_start_us;
    double
        *client_finish_us; /* for each tier, the virtual finish of the client's last request; may be NULL */

    /* The worker sets these. */
    uint64_t started_ns; /* 0 if it never ran */
    size_t batch_size;   /* set only in a batch's first request */
    struct request *next_completed;

    engine_call call;
} request;

#endif
