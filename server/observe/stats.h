/* The daemon's totals and levels at one moment, for `stats` and the metrics. For the loop's thread. */
#ifndef KILN_SERVER_OBSERVE_STATS_H
#define KILN_SERVER_OBSERVE_STATS_H

#include "server/net/connection.h"

/* The GPUs' figures are sums over those that are open. */
typedef struct figures {
    uint64_t requests, errors, cpu_requests, cuda_requests, batches;
    uint64_t device_allocs, device_frees, device_bytes, device_bytes_peak, device_bytes_last, pinned_bytes;
    uint64_t host_bytes, message_bytes, region_bytes;
    uint64_t in_flight, connections, regions;
    uint64_t connections_refused, connections_evicted, hung_workers;
} figures;

typedef struct figure_kind {
    const char *name;
    size_t offset;
    const char *metric; /* NULL where the metrics have it by method */
    const char *help;
} figure_kind;

enum { FIGURE_COUNT = sizeof(figures) / sizeof(uint64_t) };

extern const figure_kind figure_kinds[FIGURE_COUNT];

figures figures_of(server *self);

static inline uint64_t figure_value(const figures *all, const figure_kind *kind) {
    return *(const uint64_t *)(const void *)((const char *)all + kind->offset);
}

#endif
