#include "client/remote/sending.h"

#include "client/core/errors.h"
#include "client/remote/overload.h"
#include "client/remote/reconnect.h"
#include "client/remote/region.h"
#include "client/remote/transport.h"
#include "proto/clock.h"

#include <errno.h>

/* A system call costs about as much as the rest of a small request, so those that wait together share one. */
enum { CONVOY_FLIGHTS = 16, CONVOY_BYTES = 64 << 10 };

/* With so many calls at the daemon, it does not miss a convoy that is still forming. */
enum { DEEP_PIPELINE = 4 * CONVOY_FLIGHTS };

typedef struct convoy {
    flight *flights[CONVOY_FLIGHTS];
    uint32_t ids[CONVOY_FLIGHTS];
    struct iovec parts[CONVOY_FLIGHTS * PART_COUNT];
    size_t count, part_count, bytes;
} convoy;

static flight *next_to_write(const kiln_client *client) {
    if (client->wire.state == CONNECTION_DOWN || client->wire.unwritable)
        return NULL;
    if (client->writing)
        return client->writing;
    if (!list_is_empty(&client->urgent))
        return flight_first(&client->urgent);
    if (client->wire.state != CONNECTION_READY || client->resume_at != 0)
        return NULL;
    flight *next = flight_first(&client->queued), *oldest = next ? flight_first(&client->sent) : NULL;
    return oldest && (reconnect_suspects(next) || reconnect_suspects(oldest)) ? NULL : next;
}

uint64_t sending_due_at(const kiln_client *client) {
    return client->resume_at != 0 && !list_is_empty(&client->queued) ? client->resume_at
                                                                     : reconnect_due_at(client);
}

bool sending_has_work(const kiln_client *client) {
    return next_to_write(client) != NULL;
}

void sending_stop(kiln_client *client) {
    shutdown(client->wire.socket, SHUT_WR);
    client->wire.unwritable = true;
    client->wire.state = CONNECTION_DRAINING;
}

/* If one of its regions is not ready, the flight is held or ended. */
static bool clear_regions(flight *request) {
    kiln_call *call = request->call;
    bool ready = true;
    error err;
    if (call->region_to_map && !region_review_request(call->region_to_map, &ready, &err)) {
        flight_end(request, &err, NULL);
        return false;
    }
    for (size_t i = 0; i < call->use_count; i++) {
        if (!region_ensure_mapping(call->uses[i].region, &err)) {
            flight_end(request, &err, NULL);
            return false;
        }
        ready &= region_is_ready(call->uses[i].region);
    }
    if (!ready)
        list_move_to_end(&call->client->held, &request->link);
    return ready;
}

static void add_part(convoy *group, const writer *part, size_t bytes, size_t *skip) {
    if (*skip < bytes) {
        group->parts[group->part_count++] = (struct iovec){part->bytes + *skip, bytes - *skip};
        group->bytes += bytes - *skip;
    }
    *skip -= *skip < bytes ? *skip : bytes;
}

/* Adds what is left of a prepared flight. */
static void add_flight(convoy *group, flight *request, uint32_t id) {
    size_t skip = request->written;
    group->flights[group->count] = request;
    group->ids[group->count++] = id;
    if (request->copy_bytes > 0)
        add_part(group, &request->copy, request->copy_bytes, &skip);
    for (int part = 0; request->copy_bytes == 0 && part < PART_COUNT; part++)
        add_part(group, &request->call->parts[part].encoded, request->part_bytes[part], &skip);
}

/* One that needs a descriptor, a copy, a mapping or the daemon to itself goes alone. */
static bool travels_in_company(const flight *request) {
    const kiln_call *call = request->call;
    bool ordinary =
        request->id == 0 && !call->internal && !call->region_to_map && !reconnect_suspects(request);
    for (size_t i = 0; ordinary && i < call->use_count; i++)
        ordinary = call->client->wire.sharing == SHARING_DIRECT && region_is_ready(call->uses[i].region);
    return ordinary;
}

static void add_followers(kiln_client *client, convoy *group) {
    for (list *link = group->flights[0]->link.next;
         link != &client->queued && group->count < CONVOY_FLIGHTS && group->bytes < CONVOY_BYTES;
         link = link->next) {
        flight *follower = LIST_ITEM(link, flight, link);
        if (!travels_in_company(follower))
            return;
        uint32_t id = id_table_fresh_id(&client->ids);
        error unused;
        if (!flight_prepare(follower, id, &unused))
            return;
        add_flight(group, follower, id);
    }
}

static void note_sent(kiln_client *client, const convoy *group, size_t bytes) {
    for (size_t i = 0; i < group->count && bytes > 0; i++) {
        flight *request = group->flights[i];
        if (request->id == 0) {
            request->id = group->ids[i];
            request->moves_seen = client->moves;
            id_table_add(&client->ids, request);
            list_move_to_end(&client->sent, &request->link);
        }
        size_t left = flight_unwritten_bytes(request), share = bytes < left ? bytes : left;
        request->written += share;
        bytes -= share;
        client->writing = share < left ? request : NULL;
        if (!client->writing && request->copy_bytes > 0)
            writer_free(&request->copy);
    }
}

static void handle_send_failure(kiln_client *client, flight *request) {
    /* A failure of this process's own, before the first byte, spoils only that call. The library's own
     * calls have no one to tell, and start afresh on the next connection. */
    if (errno == EPIPE || errno == ECONNRESET || request->written > 0 || request->call->internal) {
        sending_stop(client);
        return;
    }
    error err;
    error_from_errno(&err, "sendmsg");
    flight_end(request, &err, NULL);
}

/* False if the socket is full. */
static bool write_some(kiln_client *client, flight *request) {
    uint32_t id = request->id;
    if (id == 0) {
        if (!clear_regions(request))
            return true;
        id = id_table_fresh_id(&client->ids);
        error err;
        if (!flight_prepare(request, id, &err)) {
            flight_end(request, &err, NULL);
            return true;
        }
    }
    convoy group;
    group.count = group.part_count = group.bytes = 0;
    add_flight(&group, request, id);
    if (travels_in_company(request))
        add_followers(client, &group);
    const kiln_region *passed = request->written == 0 ? request->call->region_to_map : NULL;
    ssize_t sent =
        transport_send(client->wire.socket, group.parts, group.part_count, passed ? passed->memfd : -1);
    if (sent >= 0)
        note_sent(client, &group, (size_t)sent);
    else if (errno == EAGAIN || errno == EINTR)
        return false;
    else
        handle_send_failure(client, request);
    return true;
}

bool sending_can_wait(kiln_client *client) {
    return client->ids.flight_count >= DEEP_PIPELINE && !list_is_empty(&client->finished) &&
           ++client->held_back < CONVOY_FLIGHTS;
}

void sending_stop_waiting(kiln_client *client) {
    if (client->held_back > 0 && list_is_empty(&client->finished))
        sending_proceed(client);
}

bool sending_proceed(kiln_client *client) {
    uint64_t dial_at = overload_is_pausing(client) ? NEVER : reconnect_due_at(client);
    if (dial_at != NEVER && now_ns() >= dial_at)
        reconnect_dial(client);
    client->held_back = 0;
    bool moved = false;
    for (flight *request; (request = next_to_write(client)) && write_some(client, request);)
        moved = true;
    return moved;
}
