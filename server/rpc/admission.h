/* Admission follows an operator's request on the loop's thread: it is accepted within the limits, perhaps
 * stopped, and ended exactly once. */
#ifndef KILN_SERVER_RPC_ADMISSION_H
#define KILN_SERVER_RPC_ADMISSION_H

#include "server/rpc/invocation.h"
#include "server/sched/watchdog.h"

enum { MAX_UNQUEUED = 16 };

typedef struct admission {
    connection_set *clients;
    worker_pools *pools;
    watchdog *watchdog;
    uv_timer_t deadline_timer, tick_timer;
    uint64_t next_deadline_ns;

    /* These came together for one pool, and are admitted but not yet queued. They take its lock and wake a
     * worker only once, and the benchmark row `load-pipelined` gains from that. */
    request *unqueued[MAX_UNQUEUED];
    size_t unqueued_count;

    /* The loop reads these. */
    size_t admitted;              /* the requests and health checks that are queued or running */
    bool reads_gpu_memory;        /* of the latest request for a GPU */
    uint64_t gpu_polled_until_ns; /* a GPU's answer is worth polling for until then, while any is admitted */
    error device_fault;           /* the first; only a new process can use that device again */
} admission;

extern const error shutting_down;

void admission_init(admission *self, connection_set *clients, worker_pools *pools, watchdog *watcher);

/* Validates a request, chooses its worker pool, and runs it or leaves it to be queued. */
bool admission_admit(admission *self, invocation *asked, const op *method, error *err);

/* Queues what is admitted. Only a queued request can be stopped, so the loop calls this before anything that
 * could stop one, and before it leaves a connection. */
void admission_flush(admission *self);

/* Replies to a completed request, releases what it holds, and frees it, unless it has to run again. */
void admission_end(admission *self, request *req);

/* False if the connection may not have another of `max_total_requests`. */
bool admission_has_capacity(const connection *owner, error *err);

/* Counts a request or a health check in, with 1, or out, with -1. */
void admission_count(admission *self, connection *owner, int change);

/* Gives counted requests to their one pool, and returns how many it took. The first that it did not take has
 * its job's error set. */
size_t admission_queue(admission *self, request *const *requests, size_t count);

/* Keeps the error of an ended job in `device_fault`, if it is one. */
void admission_note_fault(admission *self, const error *outcome);

/* Stops a connection's requests. `reason` is KILN_CANCELLED or KILN_SHUTTING_DOWN. */
void admission_stop_all(admission *self, connection *owner, kiln_status reason);

method_handler method_cancel;

#endif
