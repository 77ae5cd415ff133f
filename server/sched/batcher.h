/* The batcher is a device's queue. It adds no delay: a worker that is idle takes a request at once, and one
 * that comes back to a backlog takes all that can share its launches. */
#ifndef KILN_SERVER_SCHED_BATCHER_H
#define KILN_SERVER_SCHED_BATCHER_H

#include "proto/polling.h"
#include "server/sched/request.h"

/* A GPU's batch grows to this estimated cost. A request that takes longer runs alone. */
#define BATCH_BUDGET_US 1000.0

/* Requests fall into tiers by their time: the first ends at the budget, and each next one at 20 times the
 * last. A tier and those above it leave a worker to each tier below, so nothing waits for what is much
 * longer. */
enum { TIER_COUNT = 4, TIER_RATIO = 20 };

typedef struct batcher_rules {
    backend backend;
    size_t max_batch;
    size_t workers;
    double full_us; /* a batch takes no more once it costs this much */
    uint64_t spin_ns;

    /* Called when a request is predicted; may be NULL. */
    void (*on_expected)(void *context);
    void *context;
} batcher_rules;

/* Start-time fair queueing (Goyal, Vin and Cheng, SIGCOMM 1996). Virtual time counts estimated cost, and a
 * request's virtual start is where its client's last request finishes. So a new client goes before a backlog.
 */
typedef struct fair_queue {
    TAILQ_HEAD(request_list, request) requests; /* by virtual start */
    double virtual_now_us, virtual_end_us;
} fair_queue;

typedef struct batcher {
    batcher_rules rules;
    pthread_mutex_t lock; /* adaptive, since it is held only for moments */
    pthread_cond_t wake;
    fair_queue queues[TIER_COUNT];
    unsigned last_tier;
    size_t running_from[TIER_COUNT]; /* batches of that tier or above */
    bool spinning;                   /* one idle worker polls, and spares the others a wake-up */
    size_t sleeping;
    bool waking; /* a sleeper has been signalled; it wakes the next if it leaves work behind */
    bool closed;
    arrival_predictor predictor;
    uint64_t idle_since_ns; /* 0 while there is work */

    /* `arrivals` has a cache line to itself, since a worker's polling would slow every write to that line. */
    char gap_before[64];
    atomic_uint arrivals;
    char gap_after[64];
} batcher;

/* Describes the batch that a worker has taken. */
typedef struct batch_ticket {
    size_t count;
    unsigned tier;
    bool closed;
} batch_ticket;

void batcher_init(batcher *self, const batcher_rules *rules);

void batcher_push(batcher *self, request *req);

/* True if the request was still queued, and is now the caller's again. */
bool batcher_withdraw(batcher *self, request *req);

/* Hands in the worker's last ticket and waits for its next batch, which is empty once the batcher is closed
 * or `give_up_ns` has come. */
batch_ticket batcher_take(batcher *self, batch_ticket last, request **batch, uint64_t give_up_ns);

/* Requests that are already queued are still handed out. */
void batcher_close(batcher *self);

#endif
