#include "client/lib/region.h"

#include "client/lib/clock.h"
#include "client/lib/dispatch.h"
#include "client/lib/errors.h"
#include "client/lib/host_memory.h"
#include "client/lib/wait.h"
#include "proto/value.h"

#include <stdlib.h>
#include <string.h>

static bool is_mapped(const kiln_region *region) {
    return region->mapped_on == region->client->connection_number;
}

bool region_is_ready(const kiln_region *region) {
    return is_mapped(region) && region->stray_writers == 0;
}

/* Those that still lack a region are held again when their turn comes. */
static void release_held_calls(kiln_client *client) {
    list_prepend_all(&client->queued, &client->held);
}

void region_count_stray_writer(kiln_region *region, int change) {
    region->stray_writers += change;
    if (region->stray_writers == 0)
        release_held_calls(region->client);
}

static void fail_held_calls(const kiln_region *region, const error *refusal) {
    error outcome;
    error_set(&outcome, refusal->code, "the call's region could not be mapped again: %s", refusal->message);
    list *held = &region->client->held;
    for (list *link = held->next, *next; link != held; link = next) {
        next = link->next;
        flight *request = LIST_ITEM(link, flight, link);
        if (call_uses_region(request->call, region))
            flight_end(request, &outcome, NULL);
    }
}

static void learn_size(kiln_region *region, const reply *answer, error *outcome) {
    int64_t size = 0;
    if (value_as_int(reply_find(answer, "size"), &size) && size > 0 &&
        (uint64_t)size <= UINTPTR_MAX - (uintptr_t)region->data)
        region->size = (size_t)size;
    else
        error_set(outcome, KILN_BAD_REPLY, "the reply to region.map_cuda holds no size that can be right");
}

static void on_map_reply(kiln_call *call, const reply *answer, error *outcome) {
    kiln_region *region = call->region_to_map;
    int64_t id = 0;
    region->requested_on = 0;
    if (outcome->code == KILN_OK && (!value_as_int(reply_find(answer, "region"), &id) || id < 0))
        error_set(outcome, KILN_BAD_REPLY, "the reply to region.map holds no region id");
    if (outcome->code == KILN_OK && region->size == 0)
        learn_size(region, answer, outcome);
    if (outcome->code != KILN_OK) {
        fail_held_calls(region, outcome);
        return;
    }
    region->id = (uint64_t)id;
    region->mapped_on = region->client->connection_number;
    release_held_calls(region->client);
}

static kiln_call *new_map_call(kiln_region *region) {
    kiln_call *call = call_new(region->client, region->on_gpu ? "region.map_cuda" : "region.map");
    if (!call)
        return NULL;
    if (region->on_gpu) {
        kiln_set_bytes(call, "handle", region->allocation.handle, KILN_CUDA_HANDLE_BYTES);
        kiln_set_bytes(call, "device", region->allocation.device, KILN_CUDA_UUID_BYTES);
    } else {
        kiln_set_int(call, "size", (int64_t)region->size);
    }
    call->on_reply = on_map_reply;
    call->region_to_map = region;
    region->references++;
    return call;
}

bool region_ensure_mapping(kiln_region *region, error *err) {
    if (is_mapped(region) || region->requested_on == region->client->connection_number)
        return true;
    if (!flight_start_internal(new_map_call(region))) {
        error_no_memory(err, "mapping a region again");
        return false;
    }
    region->requested_on = region->client->connection_number;
    return true;
}

kiln_region *region_holding(const kiln_client *client, const void *data, uint64_t bytes) {
    for (list *link = client->regions.previous; link != &client->regions; link = link->previous) {
        kiln_region *region = LIST_ITEM(link, kiln_region, link);
        uintptr_t offset = (uintptr_t)data - (uintptr_t)region->data;
        if (offset < region->size || (offset == region->size && bytes == 0))
            return region;
    }
    return NULL;
}

static kiln_call *new_unmap_call(const kiln_region *region) {
    kiln_call *call = call_new(region->client, "region.unmap");
    kiln_set_int(call, "region", (int64_t)region->id);
    return call;
}

void region_release(kiln_region *region) {
    if (--region->references > 0)
        return;
    /* The daemon has a mapping of its own, so ours need not outlast its reply. Without memory for the
     * request, that mapping stays until the connection closes. */
    if (region->unmapping)
        call_release(region->unmapping);
    else if (is_mapped(region))
        flight_start_internal(new_unmap_call(region));
    if (!region->on_gpu)
        host_memory_free(region->data, region->size, region->memfd);
    list_remove(&region->link);
    client_release(region->client);
    free(region);
}

static kiln_region *region_new(kiln_client *client, const kiln_region *memory, error *err) {
    kiln_region *region = malloc(sizeof *region);
    if (!region) {
        error_no_memory(err, "a region");
        return NULL;
    }
    *region = *memory;
    if (!region->on_gpu && !host_memory_share(region->size, &region->data, &region->memfd, err)) {
        free(region);
        return NULL;
    }
    region->references = 1;
    region->client = client;
    client->references++;
    list_init(&region->link);
    list_move_to_end(&client->regions, &region->link);
    return region;
}

static kiln_status map_and_wait(kiln_region *region) {
    kiln_call *call = new_map_call(region);
    if (!call) {
        error_no_memory(thread_error(), "a region");
        return KILN_OUT_OF_MEMORY;
    }
    kiln_status status = kiln_run(call);
    kiln_call_free(call);
    return status;
}

static kiln_status open_region(kiln_client *client, const kiln_region *memory, kiln_region **region) {
    error err;
    kiln_region *fresh = client_is_usable(client, &err) ? region_new(client, memory, &err) : NULL;
    if (!fresh)
        return report(&err);
    kiln_status status = map_and_wait(fresh);
    if (status == KILN_OK)
        *region = fresh;
    else
        kiln_region_free(fresh);
    return status;
}

kiln_status kiln_region_create(kiln_client *client, size_t size, kiln_region **region) {
    if (region)
        *region = NULL;
    if (!client || !region)
        return REPORT_NULL("client and region");
    if (size == 0 || size > PTRDIFF_MAX)
        return REPORT(KILN_BAD_ARGUMENT, "size: found %zu, expected 1 to %td bytes", size, PTRDIFF_MAX);
    return open_region(client, &(kiln_region){.size = size}, region);
}

kiln_status kiln_region_map_cuda(kiln_client *client, const void *handle, const void *device, void *base,
                                 kiln_region **region) {
    if (region)
        *region = NULL;
    if (!client || !handle || !device || !base || !region)
        return REPORT_NULL("client, handle, device, base and region");
    kiln_region memory = {.data = base, .on_gpu = true, .memfd = -1};
    memcpy(memory.allocation.handle, handle, KILN_CUDA_HANDLE_BYTES);
    memcpy(memory.allocation.device, device, KILN_CUDA_UUID_BYTES);
    client->handles_gpu_memory = true;
    return open_region(client, &memory, region);
}

void *kiln_region_data(const kiln_region *region) {
    return region ? region->data : NULL;
}

size_t kiln_region_size(const kiln_region *region) {
    return region ? region->size : 0;
}

static bool is_unused(const void *subject) {
    const kiln_region *region = subject;
    return region->uses_in_flight == 0;
}

/* Any end of the request will do: a daemon that refuses it or hangs up is dropping all its regions. */
static bool is_let_go(const void *subject) {
    const kiln_region *region = subject;
    return !region->unmapping || region->unmapping->state != CALL_IN_FLIGHT;
}

/* As a call of the library's own it never reaches another daemon, where the id would name another region. */
static bool start_unmapping(kiln_region *region) {
    kiln_call *call = new_unmap_call(region);
    if (!call)
        return false;
    call->references++;
    if (!flight_start_internal(call)) {
        call_release(call);
        return false;
    }
    region->unmapping = call;
    return true;
}

static kiln_status unmap_by(kiln_region *region, int64_t deadline) {
    if (!wait_until(region->client, is_unused, region, deadline))
        return REPORT(KILN_PENDING, "calls that use the region are in flight; wait again, or cancel them");
    if (is_mapped(region) && !region->unmapping && !start_unmapping(region)) {
        error_no_memory(thread_error(), "unmapping a region");
        return KILN_OUT_OF_MEMORY;
    }
    if (!wait_until(region->client, is_let_go, region, deadline))
        return REPORT(KILN_PENDING, "kilnd has not let go of the region yet; wait again");
    return KILN_OK;
}

kiln_status kiln_region_unmap(kiln_region *region, int32_t timeout_ms) {
    if (!region)
        return REPORT_NULL("region");
    error err;
    if (!client_is_usable(region->client, &err))
        return report(&err);
    region->withdrawn = true;
    list_remove(&region->link);
    kiln_status status = unmap_by(region, clock_after(clock_now(), timeout_ms));
    dispatch_notify(region->client);
    return status;
}

void kiln_region_free(kiln_region *region) {
    if (!region)
        return;
    /* Its addresses are the caller's, who may give them to another allocation while calls still hold this. */
    if (region->on_gpu)
        list_remove(&region->link);
    kiln_client *client = region->client;
    client->references++; /* the region may hold the last one */
    region_release(region);
    dispatch_flush(client);
    client_release(client);
}
