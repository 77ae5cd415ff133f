/* One device at work: its memory, its queue, and its pool of streams, each with a thread of its own. */
#ifndef KILN_SERVER_SCHED_WORKER_POOL_H
#define KILN_SERVER_SCHED_WORKER_POOL_H

#include "engine/executor.h"
#include "server/config/config.h"
#include "server/sched/batcher.h"

#include <semaphore.h>

typedef struct worker {
    struct engine *engine;
    pthread_t thread;
    atomic_bool busy, heartbeat;
    uint64_t seen_alive_ns; /* the loop's */
} worker;

typedef struct engine {
    device *device;
    memory_pool pool;
    batcher queue;
    op_thread_pool *thread_pool;
    const op_tuner *tuner;
    completion done;
    uint64_t spin_ns, idle_ns;

    worker *workers;
    size_t worker_count;
    sem_t worker_ready;

    atomic_bool failed; /* for good: every request from then on gets `fault` */
    pthread_mutex_t fault_lock;
    error fault;

    atomic_uint_least64_t requests, batches;
} engine;

/* Returns once the device is warm. After a failure there is nothing to stop. `tuner` may be NULL. */
bool engine_start(engine *self, device *target, const op_tuner *tuner, const config *settings,
                  completion done, error *err);

/* See batcher_push. */
void engine_submit(engine *self, request *call, bool more_follow);

/* Runs a request on the calling thread, for a device that needs no stream. It does not complete. */
void engine_run_here(engine *self, request *call);

/* The workers that are busy, and have shown no progress in the calls of the last `limit_ns`. */
size_t engine_count_hung(engine *self, uint64_t now, uint64_t limit_ns);

/* Lets the queue run empty and frees the memory. The counters can still be read. */
void engine_stop(engine *self);

#endif
