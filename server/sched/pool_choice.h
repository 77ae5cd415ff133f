/* Chooses the worker pool that runs a request. For the loop's thread. */
#ifndef KILN_SERVER_SCHED_POOL_CHOICE_H
#define KILN_SERVER_SCHED_POOL_CHOICE_H

#include "server/sched/worker_pools.h"

/* Sets req->pool. False, with the job's error, if no pool can take the request or it is too much work. */
bool pool_choose(worker_pools *pools, request *req);

/* Tells the router how long an ended request took. */
void pool_choice_review(worker_pools *pools, const request *req);

/* A tiny request takes the CPU no longer than the two thread hops to a worker and back. */
static inline bool request_is_tiny(const request *req) {
    return req->call.job.worst_cpu_us <= 40;
}

#endif
