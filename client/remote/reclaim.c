#include "client/remote/reclaim.h"

#include "client/core/client.h"
#include "client/core/errors.h"
#include "client/core/tensor.h"
#include "client/remote/host_memory.h"
#include "client/remote/region.h"
#include "client/remote/transport.h"
#include "client/remote/wait.h"
#include "proto/clock.h"

#include <stdlib.h>

/* The pages that a region has left. Requests that were sent before that still write their outputs there. */
typedef struct old_pages {
    list link; /* in the client's `old_pages`, oldest first */
    const kiln_region *region;
    uint64_t move; /* the client's count of moves, with this one */
    char *data;
    size_t size;
} old_pages;

static flight *flight_at(list *link) {
    return LIST_ITEM(link, flight, link);
}

/* Whether the sent request lets the daemon write this tensor at the caller's addresses. */
static bool is_exposed(const flight *request, const region_use *use) {
    return use->part == PART_OUTPUTS && request->copy_bytes == 0 &&
           use->region->moved_at <= request->moves_seen;
}

static bool exposes_memory(const flight *request) {
    for (size_t i = 0; i < request->use_count; i++)
        if (is_exposed(request, &request->call->uses[i]))
            return true;
    return false;
}

/* ---- Moving ---- */

static bool move(kiln_region *region, error *err) {
    kiln_client *client = region->client;
    old_pages *left = malloc(sizeof *left);
    if (!left) {
        error_no_memory(err, "moving a region");
        return false;
    }
    if (!host_memory_move(region->data, region->size, &region->memfd, &left->data, err)) {
        free(left);
        return false;
    }
    left->region = region;
    left->size = region->size;
    left->move = region->moved_at = ++client->moves;
    list_init(&left->link);
    list_move_to_end(&client->old_pages, &left->link);
    region->forks_seen = forks_made();
    region_forget_mapping(region);
    reclaim_drop_old_pages(client);
    return true;
}

/* A child is meant to share the caller's regions, and not the result room. */
static bool can_move(const kiln_region *region) {
    kiln_client *client = region->client;
    return !region->on_gpu && (region->forks_seen == forks_made() || region == client->result_room ||
                               !fork_probe_finds_child(&client->children));
}

/* False if one of them has to stay. */
static bool move_outputs(const flight *request) {
    error unused;
    for (size_t i = 0; i < request->use_count; i++) {
        const region_use *use = &request->call->uses[i];
        if (is_exposed(request, use) && can_move(use->region))
            move(use->region, &unused);
    }
    return !exposes_memory(request);
}

bool reclaim_result_room(const kiln_call *call, error *err) {
    kiln_region *room = call->client->result_room;
    if (!room || room->forks_seen == forks_made() || !call_uses_region(call, room))
        return true;
    /* A room that is being mapped has held no results since it last moved, and its memfd is on its way. */
    return room->requested_on == call->client->connection_number || move(room, err);
}

void reclaim_fetch_outputs(const flight *request) {
    const list *all = &request->call->client->old_pages;
    for (size_t i = 0; !list_is_empty(all) && i < request->use_count; i++) {
        const region_use *use = &request->call->uses[i];
        for (list *link = all->next; use->part == PART_OUTPUTS && link != all; link = link->next) {
            const old_pages *left = LIST_ITEM(link, old_pages, link);
            if (left->region == use->region && left->move > request->moves_seen) {
                layout_copy(&use->layout, dtype_size(use->layout.dtype), use->region->data + use->offset,
                            use->layout.strides, left->data + use->offset, use->layout.strides);
                break;
            }
        }
    }
}

void reclaim_drop_old_pages(kiln_client *client) {
    if (list_is_empty(&client->old_pages))
        return;
    list *oldest = client->sent.next;
    while (oldest != &client->sent && (flight_at(oldest)->abandoned || flight_at(oldest)->use_count == 0))
        oldest = oldest->next;
    uint64_t seen_by_all = oldest == &client->sent ? client->moves : flight_at(oldest)->moves_seen;
    for (list *link = client->old_pages.next, *next; link != &client->old_pages; link = next) {
        next = link->next;
        old_pages *left = LIST_ITEM(link, old_pages, link);
        if (left->move > seen_by_all)
            return;
        list_remove(link);
        host_memory_unmap(left->data, left->size);
        free(left);
    }
}

/* ---- Waiting ---- */

static bool is_safe_from_abandoned(const void *subject) {
    const kiln_client *client = subject;
    for (list *link = client->sent.next; link != &client->sent; link = link->next)
        if (flight_at(link)->abandoned && exposes_memory(flight_at(link)))
            return false;
    return true;
}

static void reclaim_from_abandoned(kiln_client *client, int32_t grace_ms) {
    if (wait_until(client, is_safe_from_abandoned, client, deadline_after(now_ns(), grace_ms)))
        return;
    for (list *link = client->sent.next; link != &client->sent; link = link->next)
        if (flight_at(link)->abandoned)
            move_outputs(flight_at(link));
    wait_until(client, is_safe_from_abandoned, client, NEVER);
}

void reclaim_abandon(flight *request, int32_t grace_ms, const error *outcome) {
    kiln_client *client = request->call->client;
    bool exposed = request->id != 0 && exposes_memory(request) && !client_is_inherited(client);
    flight_abandon(request, outcome);
    if (exposed)
        reclaim_from_abandoned(client, grace_ms);
}

static void abandon_each(list *queue, const error *outcome) {
    for (list *link = queue->next, *next; link != queue; link = next) {
        next = link->next;
        if (!flight_at(link)->abandoned && !flight_at(link)->call->internal)
            flight_abandon(flight_at(link), outcome);
    }
}

void reclaim_abandon_all(kiln_client *client, const error *outcome) {
    bool exposed = false;
    for (list *link = client->sent.next; link != &client->sent; link = link->next)
        exposed |= exposes_memory(flight_at(link));
    if (!exposed || client_is_inherited(client))
        return;
    abandon_each(&client->sent, outcome);
    abandon_each(&client->held, outcome);
    abandon_each(&client->queued, outcome);
    reclaim_from_abandoned(client, CANCEL_GRACE_MS);
}

/* kilnd closes a connection only after its requests have ended. Host regions move all the same, in case
 * something else has broken it. */
void reclaim_before_hang_up(kiln_client *client) {
    bool safe = true;
    for (list *link = client->sent.next; link != &client->sent; link = link->next)
        safe &= move_outputs(flight_at(link));
    if (safe)
        return;
    transport_await_end(client->wire.socket);
    transport_await_exit(client->wire.daemon_pid);
}

static bool has_writer_in(const list *queue, const kiln_region *region) {
    for (list *link = queue->next; link != queue; link = link->next) {
        const flight *request = flight_at(link);
        for (size_t i = 0; i < request->use_count; i++)
            if (request->call->uses[i].part == PART_OUTPUTS && request->call->uses[i].region == region)
                return true;
    }
    return false;
}

static bool has_no_writer(const void *subject) {
    const kiln_region *region = subject;
    const kiln_client *client = region->client;
    return !has_writer_in(&client->sent, region) && !has_writer_in(&client->held, region) &&
           !has_writer_in(&client->queued, region);
}

void reclaim_await_writers(kiln_region *region) {
    if (!client_is_inherited(region->client) && !has_no_writer(region))
        wait_until(region->client, has_no_writer, region, NEVER);
}
