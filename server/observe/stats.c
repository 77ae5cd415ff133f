#include "server/observe/stats.h"

#include "server/server.h"

#define FIGURE(name, metric, help) \
    { #name, offsetof(figures, name), metric, help }

const figure_kind figure_kinds[FIGURE_COUNT] = {
    FIGURE(requests, NULL, NULL),
    FIGURE(errors, NULL, NULL),
    FIGURE(cpu_requests, NULL, NULL),
    FIGURE(cuda_requests, NULL, NULL),
    FIGURE(batches, NULL, NULL),
    FIGURE(device_allocs, "device_allocations_total", "Allocations of GPU and pinned memory."),
    FIGURE(device_frees, "device_frees_total", "Frees of GPU and pinned memory."),
    FIGURE(device_bytes, "device_memory_bytes", "GPU memory in the pools."),
    FIGURE(device_bytes_peak, "device_memory_peak_bytes",
           "The most GPU memory that has been in use at once."),
    FIGURE(device_bytes_last, NULL, NULL),
    FIGURE(pinned_bytes, "pinned_memory_bytes", "Pinned host memory, in pools and regions."),
    FIGURE(host_bytes, "host_memory_bytes", "Working memory in the CPU's pool."),
    FIGURE(message_bytes, "message_memory_bytes", "Memory behind requests and replies."),
    FIGURE(region_bytes, "region_bytes", "The size of the mapped host regions."),
    FIGURE(in_flight, "requests_in_flight", "Requests that are queued or running."),
    FIGURE(connections, "connections", "Open connections."),
    FIGURE(regions, "regions", "Mapped regions."),
    FIGURE(connections_refused, "connections_refused_total", "Connections refused at the limit."),
    FIGURE(connections_evicted, "connections_evicted_total", "Stalled connections closed for their memory."),
    FIGURE(hung_workers, "hung_workers", "Workers that have shown no progress for too long."),
};

figures figures_of(server *self) {
    figures all = {.requests = self->requests,
                   .errors = self->errors,
                   .message_bytes = self->bytes_held,
                   .region_bytes = self->region_bytes,
                   .in_flight = self->admitted,
                   .connections = self->connection_count,
                   .regions = self->region_count,
                   .connections_refused = self->connections_refused,
                   .connections_evicted = self->connections_evicted,
                   .hung_workers = self->watch.hung_workers};
    const engine *cpu = engines_at(&self->engines, CPU_SLOT);
    if (cpu) {
        all.cpu_requests = cpu->requests;
        all.host_bytes = cpu->pool.held[MEMORY_DEVICE] + cpu->pool.held[MEMORY_PINNED];
    }
    for (size_t slot = FIRST_GPU_SLOT; slot < self->engines.slot_count; slot++) {
        const engine *gpu = engines_at(&self->engines, slot);
        if (!gpu)
            continue;
        all.cuda_requests += gpu->requests;
        all.batches += gpu->batches;
        all.device_allocs += gpu->pool.allocations;
        all.device_frees += gpu->pool.frees;
        all.device_bytes += gpu->pool.held[MEMORY_DEVICE];
        all.device_bytes_peak += gpu->pool.max_in_use;
        all.device_bytes_last += gpu->pool.last_workspace;
        all.pinned_bytes += gpu->pool.held[MEMORY_PINNED];
    }
    return all;
}
