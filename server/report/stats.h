/* The daemon's totals and levels at one moment, for `stats` and the metrics. For the loop's thread. */
#ifndef KILN_SERVER_REPORT_STATS_H
#define KILN_SERVER_REPORT_STATS_H

#include "server/rpc/admission.h"
#include "server/rpc/mappings.h"

/* The modules that the reports read. */
typedef struct report_sources {
    const connection_set *clients;
    const admission *admission;
    const mappings *regions;
    const watchdog *watchdog;
    worker_pools *pools;
} report_sources;

/* The numbers for GPUs are sums over those that are open. */
typedef struct stats {
    uint64_t requests, errors, cpu_requests, cuda_requests, batches;
    uint64_t device_allocs, device_frees, device_bytes, device_bytes_peak, device_bytes_last, pinned_bytes;
    uint64_t host_bytes, message_bytes, region_bytes;
    uint64_t in_flight, connections, regions;
    uint64_t connections_refused, connections_evicted, hung_workers;
} stats;

typedef struct stats_field {
    const char *name;
    size_t offset;
    const char *metric; /* NULL unless the field is a metric as it stands */
    const char *help;
} stats_field;

enum { STATS_FIELD_COUNT = sizeof(stats) / sizeof(uint64_t) };

extern const stats_field stats_fields[STATS_FIELD_COUNT];

stats stats_of(const report_sources *from);

static inline uint64_t stats_value(const stats *all, const stats_field *field) {
    return *(const uint64_t *)(const void *)((const char *)all + field->offset);
}

#endif
