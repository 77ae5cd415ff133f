#include "client/lib/region.h"

#include "client/lib/dispatch.h"
#include "client/lib/errors.h"
#include "proto/value.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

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

static void on_map_reply(kiln_call *call, const reply *answer, error *outcome) {
    kiln_region *region = call->region_to_map;
    int64_t id = 0;
    region->requested_on = 0;
    if (outcome->code == KILN_OK && (!value_as_int(reply_find(answer, "region"), &id) || id < 0))
        error_set(outcome, KILN_BAD_REPLY, "the reply to region.map holds no region id");
    if (outcome->code != KILN_OK) {
        fail_held_calls(region, outcome);
        return;
    }
    region->id = (uint64_t)id;
    region->mapped_on = region->client->connection_number;
    release_held_calls(region->client);
}

static kiln_call *new_map_call(kiln_region *region) {
    kiln_call *call = call_new(region->client, "region.map");
    if (!call)
        return NULL;
    kiln_set_int(call, "size", (int64_t)region->size);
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
    for (list *link = client->regions.next; link != &client->regions; link = link->next) {
        kiln_region *region = LIST_ITEM(link, kiln_region, link);
        uintptr_t offset = (uintptr_t)data - (uintptr_t)region->data;
        if (offset < region->size || (offset == region->size && bytes == 0))
            return region;
    }
    return NULL;
}

void region_release(kiln_region *region) {
    if (--region->references > 0)
        return;
    /* The daemon has a mapping of its own, so ours need not outlast its reply. Without memory for the
     * request, that mapping stays until the connection closes. */
    if (is_mapped(region)) {
        kiln_call *unmap = call_new(region->client, "region.unmap");
        kiln_set_int(unmap, "region", (int64_t)region->id);
        flight_start_internal(unmap);
    }
    munmap(region->data, region->size);
    close(region->memfd);
    list_remove(&region->link);
    client_release(region->client);
    free(region);
}

static bool allocate_shared_memory(kiln_region *region, error *err) {
    /* Past this limit ftruncate raises SIGXFSZ, which would end the process. */
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && region->size > limit.rlim_cur)
        return FAIL(err, KILN_TOO_LARGE,
                    "size: %zu bytes pass this process's limit on files; raise `ulimit -f`", region->size);
    region->memfd = memfd_create("kiln-region", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (region->memfd < 0) {
        error_from_errno(err, "memfd_create");
        return false;
    }
    if (ftruncate(region->memfd, (off_t)region->size) == 0 &&
        fcntl(region->memfd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) == 0) {
        region->data = mmap(NULL, region->size, PROT_READ | PROT_WRITE, MAP_SHARED, region->memfd, 0);
        if (region->data != MAP_FAILED)
            return true;
    }
    error_from_errno(err, "allocating the region");
    close(region->memfd);
    return false;
}

static kiln_region *region_new(kiln_client *client, size_t size, error *err) {
    kiln_region *region = malloc(sizeof *region);
    if (!region) {
        error_no_memory(err, "a region");
        return NULL;
    }
    *region = (kiln_region){.client = client, .references = 1, .size = size};
    if (!allocate_shared_memory(region, err)) {
        free(region);
        return NULL;
    }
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

kiln_status kiln_region_create(kiln_client *client, size_t size, kiln_region **region) {
    if (region)
        *region = NULL;
    if (!client || !region)
        return REPORT_NULL("client and region");
    if (size == 0 || size > PTRDIFF_MAX)
        return REPORT(KILN_BAD_ARGUMENT, "size: found %zu, expected 1 to %td bytes", size, PTRDIFF_MAX);
    error err;
    kiln_region *fresh = client_is_usable(client, &err) ? region_new(client, size, &err) : NULL;
    if (!fresh)
        return report(&err);
    kiln_status status = map_and_wait(fresh);
    if (status == KILN_OK)
        *region = fresh;
    else
        kiln_region_free(fresh);
    return status;
}

void *kiln_region_data(const kiln_region *region) {
    return region ? region->data : NULL;
}

size_t kiln_region_size(const kiln_region *region) {
    return region ? region->size : 0;
}

void kiln_region_free(kiln_region *region) {
    if (!region)
        return;
    kiln_client *client = region->client;
    client->references++; /* the region may hold the last one */
    region_release(region);
    dispatch_flush(client);
    client_release(client);
}
