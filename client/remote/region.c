#include "client/remote/region.h"

#include "client/core/errors.h"
#include "client/remote/dispatch.h"
#include "client/remote/host_memory.h"
#include "client/remote/overload.h"
#include "client/remote/reclaim.h"
#include "client/remote/wait.h"
#include "proto/clock.h"
#include "proto/value.h"

#include <stdlib.h>
#include <string.h>

enum { PROBE_BYTES = 1 };

static bool is_mapped(const kiln_region *region) {
    return region->mapped_on == region->client->connection_number;
}

static bool is_copied(const kiln_region *region) {
    return !region->on_gpu && region->client->wire.sharing == SHARING_BY_COPY;
}

static bool knows_sharing(const kiln_client *client) {
    return client->wire.sharing == SHARING_DIRECT || client->wire.sharing == SHARING_BY_COPY;
}

bool region_is_ready(const kiln_region *region) {
    return is_mapped(region) || is_copied(region);
}

/* Those that still lack a region are held again when their turn comes. */
static void release_held_calls(kiln_client *client) {
    list_prepend_all(&client->queued, &client->held);
}

static void fail_held_calls(const kiln_region *region, const error *refusal) {
    error outcome;
    error_set(&outcome, refusal->code, "the call's region could not be mapped again: %s", refusal->message);
    list *held = &region->client->held;
    for (list *link = held->next, *next; link != held; link = next) {
        next = link->next;
        flight *request = LIST_ITEM(link, flight, link);
        if (!call_uses_region(request->call, region))
            continue;
        if (refusal->code == KILN_OVERLOADED && overload_may_retry(request))
            overload_back_off(region->client);
        else
            flight_end(request, &outcome, NULL);
    }
    release_held_calls(region->client);
}

/* The daemon looks for the descriptor first, so any other answer to region.map shows that it came. */
static void learn_sharing(kiln_client *client, kiln_status answer) {
    if (client->wire.sharing == SHARING_BY_COPY || client->wire.has_shared)
        return;
    client->wire.has_shared = answer == KILN_OK;
    client->copies_regions = answer == KILN_UNSUPPORTED;
    client->wire.sharing = client->copies_regions ? SHARING_BY_COPY : SHARING_DIRECT;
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
    if (!region->on_gpu)
        learn_sharing(region->client, outcome->code);
    if (is_copied(region)) {
        outcome->code = KILN_OK;
        release_held_calls(region->client);
        return;
    }
    if (outcome->code == KILN_OK && (!value_as_int(reply_find(answer, "region"), &id) || id < 0))
        error_set(outcome, KILN_BAD_REPLY, "the reply to region.map holds no region id");
    if (outcome->code == KILN_OK && region->size == 0)
        learn_size(region, answer, outcome);
    if (outcome->code != KILN_OK) {
        fail_held_calls(region, outcome);
        return;
    }
    value_as_int(reply_find(answer, "pid"), &region->client->wire.daemon_pid);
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

static bool add_host_memory(kiln_client *client, kiln_region *region, error *err) {
    if (!host_memory_share(region->size, &region->data, &region->memfd, err))
        return false;
    if (client->host_region_count == 0 && !fork_probe_open(&client->children, err)) {
        host_memory_free(region->data, region->size, region->memfd);
        return false;
    }
    client->host_region_count++;
    return true;
}

static void free_host_memory(const kiln_region *region) {
    host_memory_free(region->data, region->size, region->memfd);
    if (--region->client->host_region_count == 0)
        fork_probe_close(&region->client->children);
}

static kiln_region *region_new(kiln_client *client, const kiln_region *memory, error *err) {
    kiln_region *region = malloc(sizeof *region);
    if (!region) {
        error_no_memory(err, "a region");
        return NULL;
    }
    *region = *memory;
    region->forks_seen = forks_made();
    if (!region->on_gpu && !add_host_memory(client, region, err)) {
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

/* A CUDA handle crosses a proxy, but means nothing on another host. So a small host region goes first. */
static bool check_for_proxy(kiln_client *client, error *err) {
    if (client->wire.sharing == SHARING_BY_COPY)
        return FAIL(
            err, KILN_UNSUPPORTED,
            "%s leads through a proxy, which GPU memory cannot cross; copy the tensors to the host, or "
            "connect to the socket of a kilnd on this machine",
            client->options.socket_path);
    if (client->wire.sharing != SHARING_UNKNOWN)
        return true;
    kiln_region *probe = region_new(client, &(kiln_region){.size = PROBE_BYTES}, err);
    if (!probe)
        return false;
    bool asked = flight_start_internal(new_map_call(probe));
    region_release(probe);
    if (asked)
        client->wire.sharing = SHARING_ASKED;
    else
        error_no_memory(err, "a region");
    return asked;
}

bool region_review_request(kiln_region *region, bool *ready, error *outcome) {
    outcome->code = KILN_OK;
    if (!region->on_gpu)
        return !is_copied(region);
    *ready &= knows_sharing(region->client);
    return check_for_proxy(region->client, outcome);
}

bool region_ensure_mapping(kiln_region *region, error *err) {
    if (region->on_gpu && region->client->wire.sharing != SHARING_DIRECT)
        return check_for_proxy(region->client, err);
    if (is_mapped(region) || is_copied(region) || region->requested_on == region->client->connection_number)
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

/* Without memory for the request, the daemon's mapping stays until the connection closes. */
void region_forget_mapping(kiln_region *region) {
    if (is_mapped(region))
        flight_start_internal(new_unmap_call(region));
    region->mapped_on = 0;
}

void region_release(kiln_region *region) {
    if (--region->references > 0)
        return;
    /* The daemon has a mapping of its own, so ours need not outlast its reply. */
    if (region->unmapping)
        call_release(region->unmapping);
    else
        region_forget_mapping(region);
    if (!region->on_gpu)
        free_host_memory(region);
    list_remove(&region->link);
    client_release(region->client);
    free(region);
}

static kiln_status map_and_wait(kiln_region *region, bool dispensable) {
    kiln_call *call = new_map_call(region);
    if (!call) {
        error_no_memory(thread_error(), "a region");
        return KILN_OUT_OF_MEMORY;
    }
    call->dispensable = dispensable;
    kiln_status status = kiln_run(call);
    kiln_call_free(call);
    return status;
}

static kiln_status open_region(kiln_client *client, const kiln_region *memory, bool dispensable,
                               kiln_region **region) {
    error err;
    kiln_region *fresh = client_is_usable(client, &err) ? region_new(client, memory, &err) : NULL;
    if (!fresh)
        return report(&err);
    kiln_status status = map_and_wait(fresh, dispensable);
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
    return open_region(client, &(kiln_region){.size = size}, false, region);
}

kiln_status region_create_dispensable(kiln_client *client, size_t size, kiln_region **region) {
    return open_region(client, &(kiln_region){.size = size}, true, region);
}

kiln_status kiln_region_mode_of(kiln_client *client, kiln_region_mode *mode) {
    if (!client || !mode)
        return REPORT_NULL("client and mode");
    error err;
    if (!client_is_usable(client, &err))
        return report(&err);
    if (!knows_sharing(client)) {
        kiln_region *probe;
        kiln_status status = kiln_region_create(client, PROBE_BYTES, &probe);
        kiln_region_free(probe);
        if (status != KILN_OK && !knows_sharing(client))
            return status;
    }
    *mode = client->copies_regions ? KILN_REGIONS_COPIED : KILN_REGIONS_SHARED;
    return KILN_OK;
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
    return open_region(client, &memory, false, region);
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

static kiln_status unmap_by(kiln_region *region, uint64_t deadline) {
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
    kiln_status status = unmap_by(region, deadline_after(now_ns(), timeout_ms));
    dispatch_notify(region->client);
    return status;
}

void kiln_region_free(kiln_region *region) {
    if (!region)
        return;
    /* Its addresses are the caller's, who may give them to another allocation while calls still hold this. */
    if (region->on_gpu) {
        list_remove(&region->link);
        reclaim_await_writers(region);
    }
    kiln_client *client = region->client;
    client->references++; /* the region may hold the last one */
    region_release(region);
    dispatch_flush(client);
    client_release(client);
}
