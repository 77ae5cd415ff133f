#include "server/report/stats.h"

#define FIELD(name, metric, help) \
    { #name, offsetof(stats, name), metric, help }

const stats_field stats_fields[STATS_FIELD_COUNT] = {
    FIELD(requests, NULL, NULL),
    FIELD(errors, NULL, NULL),
    FIELD(cpu_requests, NULL, NULL),
    FIELD(cuda_requests, NULL, NULL),
    FIELD(batches, NULL, NULL),
    FIELD(device_allocs, "device_allocations_total", "Allocations of GPU and pinned memory."),
    FIELD(device_frees, "device_frees_total", "Frees of GPU and pinned memory."),
    FIELD(device_bytes, "device_memory_bytes", "GPU memory in the pools."),
    FIELD(device_bytes_peak, "device_memory_peak_bytes", "The most GPU memory that has been in use at once."),
    FIELD(device_bytes_last, NULL, NULL),
    FIELD(pinned_bytes, "pinned_memory_bytes", "Pinned host memory, in pools and regions."),
    FIELD(host_bytes, "host_memory_bytes", "Working memory in the CPU's pool."),
    FIELD(message_bytes, "message_memory_bytes", "Memory behind requests and replies."),
    FIELD(region_bytes, "region_bytes", "The size of the mapped host regions."),
    FIELD(in_flight, "requests_in_flight", "Requests that are queued or running."),
    FIELD(connections, "connections", "Open connections."),
    FIELD(regions, "regions", "Mapped regions."),
    FIELD(connections_refused, "connections_refused_total", "Connections refused at the limit."),
    FIELD(connections_evicted, "connections_evicted_total", "Stalled connections closed for their memory."),
    FIELD(hung_workers, "hung_workers", "Workers that have shown no progress for too long."),
};

stats stats_of(const report_sources *from) {
    stats all = {.requests = from->clients->requests,
                 .errors = from->clients->errors,
                 .message_bytes = from->clients->bytes_held,
                 .region_bytes = from->regions->host_bytes,
                 .in_flight = from->admission->admitted,
                 .connections = from->clients->open_count,
                 .regions = from->regions->count,
                 .connections_refused = from->clients->refused,
                 .connections_evicted = from->clients->evicted,
                 .hung_workers = from->watchdog->hung_workers};
    const worker_pool *cpu = worker_pools_at(from->pools, CPU_SLOT);
    if (cpu) {
        all.cpu_requests = cpu->requests;
        all.host_bytes = cpu->engine.memory.held[MEMORY_DEVICE] + cpu->engine.memory.held[MEMORY_PINNED];
    }
    for (size_t slot = FIRST_GPU_SLOT; slot < from->pools->slot_count; slot++) {
        const worker_pool *gpu = worker_pools_at(from->pools, slot);
        if (!gpu)
            continue;
        all.cuda_requests += gpu->requests;
        all.batches += gpu->batches;
        all.device_allocs += gpu->engine.memory.allocations;
        all.device_frees += gpu->engine.memory.frees;
        all.device_bytes += gpu->engine.memory.held[MEMORY_DEVICE];
        all.device_bytes_peak += gpu->engine.memory.max_in_use;
        all.device_bytes_last += gpu->engine.memory.last_workspace;
        all.pinned_bytes += gpu->engine.memory.held[MEMORY_PINNED];
    }
    return all;
}
