/* The batcher hands a device's requests to its workers. It adds no delay: a worker that is idle takes a
 * request at once, and one that comes back to a backlog takes all that can share its launches. */
#ifndef KILN_SERVER_SCHED_BATCHER_H
#define KILN_SERVER_SCHED_BATCHER_H

#include "proto/polling.h"
#include "server/sched/turns.h"

typedef struct batcher_rules {
    const engine *engine;
    size_t max_batch;
    size_t seats, long_seats; /* the pool starts a worker for each seat */
    double full_us;           /* a batch takes no more once it costs this much */
    uint64_t spin_ns;
    uint64_t idle_ns; /* a further worker leaves once none has been needed for this long */

    /* Starts a further worker, beside those whose work is paused. Called under the lock. */
    bool (*add_worker)(struct worker_pool *pool);
    struct worker_pool *pool;

    /* Called when a request is predicted; NULL turns predictions off. */
    void (*on_expected)(void *context);
    void *context;
} batcher_rules;

typedef struct batcher {
    batcher_rules rules;
    pthread_mutex_t lock; /* adaptive, since it is held only for moments */
    pthread_cond_t wake;
    turns turns;
    size_t workers, busy_workers;
    uint64_t no_growth_until_ns;
    uint64_t all_needed_ns; /* when there was last a use for more workers than seats */
    bool spinning;          /* one idle worker polls, and spares the others a wake-up */
    size_t sleeping;
    bool waking; /* a sleeper has been signalled; it wakes the next if it leaves work behind */
    bool closed;
    busy_spell spell;
    arrival_predictor predictor;
    bool predicts;          /* the latest request had tensors on the GPU */
    uint64_t idle_since_ns; /* 0 while there is work */

    /* `arrivals` has a cache line to itself, since a worker's polling would slow every write to that line. */
    char gap_before[64];
    atomic_uint arrivals;
    char gap_after[64];
} batcher;

void batcher_init(batcher *self, const batcher_rules *rules);

/* ---- For the loop's thread ---- */

/* Queues one request or more, and returns how many. If memory runs out, the first that is not queued has its
 * job's error set. */
size_t batcher_push(batcher *self, request *const *requests, size_t count);

/* Takes a completed request back if it has to run again. */
bool batcher_rerun(batcher *self, request *req);

/* True if the request was still queued, and is now the caller's again. */
bool batcher_withdraw(batcher *self, request *req);

/* Call this every TICK_MS while there are requests. */
void batcher_tick(batcher *self, uint64_t now);

/* Requests that are already queued are still handed out. */
void batcher_close(batcher *self);

/* ---- For the workers ---- */

/* Ends the worker's last turn and waits for its next, which is empty once `give_up_ns` has come. False if the
 * worker is to leave. */
bool batcher_take(batcher *self, turn *own, uint64_t give_up_ns);

/* Waits while the turn is paused. */
void batcher_await_turn(batcher *self, turn *own);

/* Reports that a further worker could not begin. */
void batcher_lose_worker(batcher *self);

#endif
