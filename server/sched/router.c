/* The routing rules that router.h lists. */
#include "server/sched/router.h"

#include <math.h>
#include <string.h>

/* A change of backend wakes a sleeping worker. In a virtual machine, that delays each request of the next
 * WAKING_NS by up to CHANGE_US. */
#define CHANGE_US 200.0
#define WAKING_NS UINT64_C(5000000)

/* An estimate is trusted to be within this factor, so a backend that loses by more is never probed. */
#define ESTIMATE_ERROR 4.0

/* The requests between probes of a backend that is only just slower. One that is n times slower waits for n
 * times as many. Slow traffic would take minutes over the longest interval, so the back-off expires. */
enum { MIN_PROBE_INTERVAL = 16, MAX_PROBE_INTERVAL = 512 };
#define BACKOFF_EXPIRY_NS UINT64_C(5000000000)

static backend other_than(backend where) {
    return where == BACKEND_CPU ? BACKEND_CUDA : BACKEND_CPU;
}

static double estimate(const router *self, const route_query *query, backend where) {
    return self->launch_us[where] + query->estimate_us[where];
}

/* The CPU's estimate is for one thread. Threads take 100 µs to wake and join, and they share the memory's
 * bandwidth, so that 16 are about 8 times as fast as one. */
backend router_choose_by_shape(const router *self, const route_query *query) {
    double alone = estimate(self, query, BACKEND_CPU), shared = 100 + alone / pow(self->threads, 0.75);
    return fmin(alone, shared) <= estimate(self, query, BACKEND_CUDA) ? BACKEND_CPU : BACKEND_CUDA;
}

static route_class new_class(const router *self, const route_query *query, uint64_t key) {
    /* A backend that has only been seen waking may be somewhat faster than its estimate. */
    const route_slowdowns as_estimated = {.recent = {1, 1, 1}, .lowest = 0.75};
    bool cpu_wins = estimate(self, query, BACKEND_CPU) <= estimate(self, query, BACKEND_CUDA);
    return (route_class){.key = key,
                         .slowdowns = {as_estimated, as_estimated},
                         .preferred = cpu_wins ? BACKEND_CPU : BACKEND_CUDA,
                         .margin_us = CHANGE_US,
                         .probe_interval = MIN_PROBE_INTERVAL,
                         .probed_ns = query->start_ns,
                         .changed_ns = query->start_ns};
}

/* The classes are a hash table, keyed by the operator and each estimate's power of two. Once it is full, new
 * keys share the classes of old ones. */
static route_class *class_of(router *self, const route_query *query) {
    uint64_t key = (uint64_t)(uintptr_t)query->op;
    for (backend each = 0; each < BACKEND_COUNT; each++)
        key = (key + (uint64_t)ilogb(1 + query->estimate_us[each])) * UINT64_C(0x9e3779b97f4a7c15);
    for (size_t step = 0; step < ROUTE_CLASSES; step++) {
        route_class *class = &self->classes[((key >> 32) + step) % ROUTE_CLASSES];
        if (class->probe_interval == 0)
            *class = new_class(self, query, key);
        if (class->key == key)
            return class;
    }
    return &self->classes[(key >> 32) % ROUTE_CLASSES];
}

static void start_probe_if_due(route_class *class, uint64_t now) {
    bool expired = now - class->probed_ns > BACKOFF_EXPIRY_NS;
    if (class->probe_progress < (expired ? MIN_PROBE_INTERVAL : class->probe_interval))
        return;
    class->probes_left = ROUTE_SAMPLES;
    class->probe_progress = 0;
    class->probed_ns = now;
    if (class->probe_interval < MAX_PROBE_INTERVAL)
        class->probe_interval *= 2;
}

backend router_choose(router *self, const route_query *query) {
    route_class *class = class_of(self, query);
    start_probe_if_due(class, query->start_ns);
    backend chosen = class->preferred;
    if (class->probes_left > 0) {
        class->probes_left--;
        chosen = other_than(chosen);
    }
    if (chosen != class->latest)
        class->changed_ns = query->start_ns;
    class->latest = chosen;
    class->latest_ns = query->start_ns;
    return chosen;
}

/* The median ignores a single stall, such as the first pinning of a region. */
static double slowdown(const route_class *class, backend where) {
    const double *seen = class->slowdowns[where].recent;
    return fmax(fmin(seen[0], seen[1]), fmin(fmax(seen[0], seen[1]), seen[2]));
}

static void record_slowdown(route_slowdowns *slowdowns, double seen) {
    memmove(slowdowns->recent + 1, slowdowns->recent, (ROUTE_SAMPLES - 1) * sizeof seen);
    slowdowns->recent[0] = seen;
    slowdowns->lowest = fmin(slowdowns->lowest, seen);
}

/* Whether a waking worker may be all that made a request lose. */
static bool lost_by_waking(const route_class *class, const route_query *query, backend where,
                           double latency_us, const double estimate_us[BACKEND_COUNT]) {
    double rival_us = estimate_us[other_than(where)] * slowdown(class, other_than(where));
    return query->start_ns - class->changed_ns < WAKING_NS && latency_us > rival_us &&
           latency_us < rival_us + CHANGE_US &&
           estimate_us[where] * class->slowdowns[where].lowest < rival_us;
}

/* The closer the loser came, as a ratio of up to 1, the sooner it may be probed. */
static void switch_backend(route_class *class, double margin_us, double closeness) {
    class->preferred = other_than(class->preferred);
    class->margin_us = fmax(CHANGE_US, margin_us);
    class->regret_us = 0;
    class->probe_interval = MIN_PROBE_INTERVAL;
    class->probe_progress = fmin(class->probe_progress, MIN_PROBE_INTERVAL * closeness);
    class->probes_left = 0;
}

/* The regret is a cumulative sum that stops at zero: Page, "Continuous Inspection Schemes", 1954. */
void router_observe(router *self, const route_query *query, backend where, double latency_us,
                    const double reviewed_us[BACKEND_COUNT]) {
    route_class *class = class_of(self, query);
    backend preferred = class->preferred, other = other_than(preferred);
    double estimate_us[BACKEND_COUNT];
    for (backend each = 0; each < BACKEND_COUNT; each++)
        estimate_us[each] = self->launch_us[each] + reviewed_us[each];
    bool queues = query->start_ns != class->latest_ns; /* a later request has started meanwhile */
    if (!queues && lost_by_waking(class, query, where, latency_us, estimate_us)) {
        if (where == other) { /* The probe goes on, and the next one waits the longer for it. */
            class->probes_left++;
            class->probe_progress -= MIN_PROBE_INTERVAL;
        }
        return;
    }
    record_slowdown(&class->slowdowns[where], fmax(latency_us, 1) / estimate_us[where]);

    double preferred_us = estimate_us[preferred] * slowdown(class, preferred);
    double other_us = estimate_us[other] * slowdown(class, other);
    class->regret_us = fmax(0, class->regret_us + preferred_us - other_us);
    if (class->regret_us > class->margin_us)
        switch_backend(class, estimate_us[preferred] - estimate_us[other], other_us / preferred_us);
    else if (where == other && other_us < preferred_us && class->probes_left == 0)
        class->probes_left = 1;
    else if ((other_us >= preferred_us || queues) && estimate_us[other] < ESTIMATE_ERROR * preferred_us)
        class->probe_progress += fmin(1, preferred_us / other_us);
}

void router_observe_stopped(router *self, const route_query *query, backend where, double elapsed_us,
                            bool missed_deadline) {
    double latency_us = missed_deadline ? ESTIMATE_ERROR * elapsed_us : elapsed_us;
    double expected_us = estimate(self, query, where) * slowdown(class_of(self, query), where);
    if (missed_deadline || latency_us > expected_us)
        router_observe(self, query, where, fmax(latency_us, expected_us), query->estimate_us);
}
