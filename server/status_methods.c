#include "server/status_methods.h"

#include "proto/value.h"
#include "server/mappings.h"
#include "server/reply.h"
#include "server/server.h"

typedef struct figure {
    const char *name;
    uint64_t value;
} figure;

#define COUNT_OF(array) (sizeof(array) / sizeof(array)[0])

static void write_figures(writer *out, const figure *figures, size_t count) {
    for (size_t i = 0; i < count; i++)
        write_uint_field(out, figures[i].name, figures[i].value);
}

static void write_backends(writer *out, const server *self) {
    const engine *cpu = self->engines[BACKEND_CPU], *gpu = self->engines[BACKEND_CUDA];
    write_string(out, "backends");
    write_array(out, (size_t)(cpu != NULL) + (gpu != NULL));
    if (cpu)
        write_string(out, "cpu");
    if (gpu)
        write_string(out, "cuda");

    write_string(out, "devices");
    write_array(out, gpu != NULL);
    if (gpu) {
        write_map(out, 4);
        write_string_field(out, "name", gpu->device->name);
        write_string_field(out, "uuid", device_uuid_phrase(gpu->device->uuid).text);
        write_uint_field(out, "memory_bytes", gpu->device->budget[MEMORY_DEVICE]);
        write_uint_field(out, "streams", gpu->worker_count);
    }
}

static void write_methods(writer *out) {
    size_t operators = 0, own = 0;
    while (op_registry[operators])
        operators++;
    while (builtins[own].name)
        own++;
    write_string(out, "methods");
    write_array(out, operators + own);
    for (size_t i = 0; i < operators + own; i++)
        write_string(out, i < operators ? op_registry[i]->name : builtins[i - operators].name);
}

bool method_info(invocation *asked, error *err) {
    if (!value_match_keys(asked->params, "info", NULL, 0, NULL, err))
        return false;
    const server *self = asked->from->server;
    const figure limits[] = {
        {"max_message_bytes", self->settings.max_message_bytes},
        {"max_message_values", FRAME_MAX_VALUES},
        {"max_message_depth", FRAME_MAX_DEPTH},
        {"max_requests_in_flight", MAX_REQUESTS_IN_FLIGHT},
        {"max_bytes_in_flight", MAX_BYTES_IN_FLIGHT},
        {"max_regions", MAX_REGIONS},
        {"max_batch", self->settings.max_batch},
    };
    writer out = {0};
    reply_begin_result(&out, asked->id, 8);
    write_string_field(&out, "version", KILN_VERSION);
    write_uint_field(&out, "protocol", PROTOCOL_VERSION);
    write_backends(&out, self);
    write_uint_field(&out, "threads", self->settings.threads);
    write_string_field(&out, "cpu_level", cpu_level_name(self->settings.cpu_level));
    write_methods(&out);
    write_string(&out, "limits");
    write_map(&out, COUNT_OF(limits));
    write_figures(&out, limits, COUNT_OF(limits));
    connection_reply(asked->from, &out);
    return true;
}

bool method_stats(invocation *asked, error *err) {
    if (!value_match_keys(asked->params, "stats", NULL, 0, NULL, err))
        return false;
    const server *self = asked->from->server;
    const engine *cpu = self->engines[BACKEND_CPU], *gpu = self->engines[BACKEND_CUDA];
    const figure figures[] = {
        {"requests", self->requests},
        {"errors", self->errors},
        {"cpu_requests", cpu ? cpu->requests : 0},
        {"cuda_requests", gpu ? gpu->requests : 0},
        {"batches", gpu ? gpu->batches : 0},
        {"device_allocs", gpu ? gpu->pool.allocations : 0},
        {"device_frees", gpu ? gpu->pool.frees : 0},
        {"device_bytes", gpu ? gpu->pool.held[MEMORY_DEVICE] : 0},
        {"device_bytes_peak", gpu ? gpu->pool.most_in_use : 0},
        {"device_bytes_last", gpu ? gpu->pool.last_workspace : 0},
        {"pinned_bytes", gpu ? gpu->pool.held[MEMORY_PINNED] : 0},
        {"in_flight", self->admitted},
        {"connections", self->connection_count},
        {"regions", self->region_count},
    };
    writer out = {0};
    reply_begin_result(&out, asked->id, COUNT_OF(figures));
    write_figures(&out, figures, COUNT_OF(figures));
    connection_reply(asked->from, &out);
    return true;
}
