/* Chooses between the CPU and the GPU for a request that could run on either. For the loop's thread.
 *
 * 1. Requests of one operator and about one size form a class, which starts on the backend with the lower
 *    estimate.
 * 2. Each finished request is priced on both backends, as the operator's estimate for its data times that
 *    backend's recent slowdown: the median of its last three latencies over their estimates.
 * 3. The class switches once staying has cost more than a margin, which is 200 µs, or all that the request
 *    that caused the last switch should have saved, so that rare heavy requests hold the GPU.
 * 4. The other backend is probed with three requests, or for as long as it wins, and the more rarely the
 *    slower it is and the more probes it has lost.
 * 5. A worker that has slept is slow at first, so for 5 ms after a change of backend a narrow loss is ignored
 *    if that backend could otherwise win. */
#ifndef KILN_SERVER_SCHED_ROUTER_H
#define KILN_SERVER_SCHED_ROUTER_H

#include "kernels/op.h"

enum { ROUTE_CLASSES = 256, ROUTE_SAMPLES = 3 };

/* What the router knows of a request. The same values are given for its choice and for its outcome. */
typedef struct route_query {
    const op *op;
    double estimate_us[BACKEND_COUNT]; /* from shapes alone, without launch costs */
    uint64_t start_ns;
} route_query;

/* One backend's latencies over their estimates. */
typedef struct route_slowdowns {
    double recent[ROUTE_SAMPLES]; /* the newest first */
    double lowest;
} route_slowdowns;

typedef struct route_class {
    uint64_t key;
    route_slowdowns slowdowns[BACKEND_COUNT];

    backend preferred;
    double regret_us, margin_us; /* what staying has cost, and the cost at which the class switches */

    double probe_progress; /* requests since the last probe, each weighted by how close the other came */
    unsigned probe_interval, probes_left;
    uint64_t probed_ns;

    backend latest;                 /* of the newest request */
    uint64_t latest_ns, changed_ns; /* when that request started, and when `latest` last changed */
} route_class;

/* A router that has seen nothing is all zeros, but for `launch_us` and `threads`. */
typedef struct router {
    double launch_us[BACKEND_COUNT];
    double threads; /* of the CPU */
    route_class classes[ROUTE_CLASSES];
} router;

backend router_choose(router *self, const route_query *query);

/* Chooses from the estimates alone, so the same request always gets the same backend. */
backend router_choose_by_shape(const router *self, const route_query *query);

/* Reports a request that succeeded. `reviewed_us` are its estimates now that its data is known. */
void router_observe(router *self, const route_query *query, backend where, double latency_us,
                    const double reviewed_us[BACKEND_COUNT]);

/* Reports a request that was stopped after `elapsed_us`, which only says that its backend is no faster. */
void router_observe_stopped(router *self, const route_query *query, backend where, double elapsed_us,
                            bool missed_deadline);

#endif
