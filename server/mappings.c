#include "server/mappings.h"

#include "proto/value.h"
#include "server/reply.h"
#include "server/server.h"

#include <inttypes.h>
#include <stdlib.h>

typedef struct mapping {
    region region; /* first, so that each converts to the other */
    server *server;
    LIST_ENTRY(mapping) in_connection;
    size_t holders;
    uv_work_t work;
    connection *waiting; /* for the reply to region.unmap */
    uint64_t waiting_id;
} mapping;

region *mappings_find(void *owner, uint64_t id) {
    mapping *entry = LIST_FIRST(&((connection *)owner)->mappings);
    while (entry && entry->region.id != id)
        entry = LIST_NEXT(entry, in_connection);
    return (region *)entry;
}

void mappings_hold(region *shared) {
    if (shared)
        ((mapping *)shared)->holders++;
}

static void close_region(uv_work_t *work) {
    region_close(work->data);
}

static void forget(uv_work_t *work, int status) {
    (void)status;
    mapping *entry = work->data;
    entry->server->region_count--;
    if (entry->waiting) {
        entry->waiting->in_flight--;
        connection_reply_empty(entry->waiting, entry->waiting_id);
    }
    free(entry);
}

void mappings_release(region *shared) {
    mapping *entry = (mapping *)shared;
    if (!entry || --entry->holders > 0)
        return;
    entry->work.data = entry;
    uv_queue_work(&entry->server->loop, &entry->work, close_region, forget);
}

static void drop(mapping *entry) {
    LIST_REMOVE(entry, in_connection);
    mappings_release(&entry->region);
}

void mappings_drop_all(connection *owner) {
    while (!LIST_EMPTY(&owner->mappings))
        drop(LIST_FIRST(&owner->mappings));
}

static bool check_room(const connection *owner, error *err) {
    size_t count = 0;
    for (const mapping *entry = LIST_FIRST(&owner->mappings); entry; entry = LIST_NEXT(entry, in_connection))
        count++;
    return count < MAX_REGIONS ||
           FAIL(err, KILN_TOO_LARGE, "this would be the connection's region number %zu and the limit is %d",
                count + 1, MAX_REGIONS);
}

bool method_map(invocation *asked, error *err) {
    uint64_t size;
    if (!value_only_count(asked->params, "region.map", "size", 1, &size, err) ||
        !check_room(asked->from, err))
        return false;
    if (asked->descriptor < 0)
        return FAIL(err, KILN_UNSUPPORTED,
                    "region.map: no descriptor came with the request; send a memfd by SCM_RIGHTS with its "
                    "first byte, "
                    "or, through a proxy, send tensors inline");
    mapping *entry = calloc(1, sizeof *entry);
    if (!entry)
        return FAIL(err, KILN_OUT_OF_MEMORY, "there is no memory for another region");
    if (!region_open(&entry->region, asked->descriptor, size, err)) {
        free(entry);
        return false;
    }
    server *self = entry->server = asked->from->server;
    entry->region.id = ++self->last_region_id;
    entry->holders = 1;
    self->region_count++;
    LIST_INSERT_HEAD(&asked->from->mappings, entry, in_connection);

    writer reply = {0};
    reply_begin_result(&reply, asked->id, 1);
    write_uint_field(&reply, "region", entry->region.id);
    connection_reply(asked->from, &reply);
    return true;
}

bool method_unmap(invocation *asked, error *err) {
    uint64_t id;
    if (!value_only_count(asked->params, "region.unmap", "region", 0, &id, err))
        return false;
    mapping *entry = (mapping *)mappings_find(asked->from, id);
    if (!entry)
        return FAIL(
            err, KILN_BAD_ARGUMENT,
            "region: found the unknown region %" PRIu64 ", expected one that this connection has mapped", id);
    entry->waiting = asked->from;
    entry->waiting_id = asked->id;
    asked->from->in_flight++;
    drop(entry);
    return true;
}
