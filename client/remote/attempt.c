#include "client/remote/attempt.h"

#include "client/core/client.h"
#include "client/core/errors.h"
#include "client/remote/copying.h"
#include "client/remote/reclaim.h"
#include "client/remote/region.h"

#include <stdlib.h>

const error call_cancelled = {KILN_CANCELLED, "the call was cancelled"};

flight *flight_first(const list *queue) {
    return list_is_empty(queue) ? NULL : LIST_ITEM(queue->next, flight, link);
}

size_t flight_unwritten_bytes(const flight *request) {
    size_t own = request->part_bytes[PART_PARAMETERS] + request->part_bytes[PART_OUTPUTS];
    return (request->copy_bytes > 0 ? request->copy_bytes : own) - request->written;
}

static void drop_copy(flight *request) {
    if (request->copy.bytes)
        writer_free(&request->copy);
    request->copy_bytes = 0;
}

bool flight_prepare(flight *request, uint32_t id, error *err) {
    kiln_call *call = request->call;
    if (call->use_count == 0 || call->client->wire.sharing != SHARING_BY_COPY) {
        drop_copy(request);
        call_stamp(call, id);
    } else if (request->copy_bytes > 0) {
        call_stamp_id(&request->copy, id);
    } else {
        call_stamp(call, id);
        if (!copying_write_request(call, &request->copy, err))
            return false;
        request->copy_bytes = request->copy.length;
    }
    return true;
}

static bool has_its_regions(const kiln_call *call, error *err) {
    for (size_t i = 0; i < call->use_count; i++)
        if (call->uses[i].region->withdrawn)
            return FAIL(err, KILN_BAD_ARGUMENT,
                        "a tensor of the call lies in a region that has been unmapped; make a new call");
    return true;
}

static void count_region_uses(const flight *request, int change) {
    const kiln_call *call = request->call;
    for (size_t i = 0; i < request->use_count; i++)
        call->uses[i].region->uses_in_flight += change;
    if (call->region_to_map)
        call->region_to_map->uses_in_flight += change;
}

bool flight_start(kiln_call *call, error *err) {
    kiln_client *client = call->client;
    if (!call_is_well_formed(call, err) || !has_its_regions(call, err))
        return false;
    flight *request = malloc(sizeof *request);
    if (!request) {
        error_no_memory(err, "a call");
        return false;
    }
    *request = (flight){.call = call, .use_count = call->use_count};
    for (int part = 0; part < PART_COUNT; part++)
        request->part_bytes[part] = call->parts[part].encoded.length;
    list_init(&request->link);
    list_move_to_end(call->internal ? &client->urgent : &client->queued, &request->link);
    count_region_uses(request, 1);

    reply_free(&call->answer);
    list_remove(&call->finished_link);
    call->references++;
    call->flight = request;
    call->state = CALL_IN_FLIGHT;
    if (!call->internal)
        client->calls_in_flight++;
    return true;
}

bool flight_start_internal(kiln_call *call) {
    if (!call)
        return false;
    error unused;
    call->internal = true;
    bool started = flight_start(call, &unused);
    call_release(call);
    return started;
}

static void leave_connection(flight *request) {
    kiln_client *client = request->call->client;
    if (request->id != 0)
        id_table_remove(&client->ids, request);
    if (client->writing == request)
        client->writing = NULL;
    request->id = 0;
    request->written = 0;
    drop_copy(request);
}

void flight_recall(flight *request, list *queue) {
    leave_connection(request);
    list_move_to_end(queue, &request->link);
}

static void finish_call(kiln_call *call, const error *outcome) {
    call->flight = NULL;
    call->state = CALL_FINISHED;
    if (outcome->code == KILN_OK)
        call->outcome.code = KILN_OK;
    else
        call->outcome = *outcome;
    if (!call->internal) {
        call->client->calls_in_flight--;
        list_move_to_end(&call->client->finished, &call->finished_link);
    }
}

void flight_end(flight *request, const error *outcome, reply *answer) {
    kiln_call *call = request->call;
    leave_connection(request);
    list_remove(&request->link);
    count_region_uses(request, -1);
    reclaim_drop_old_pages(call->client);
    if (!request->abandoned)
        finish_call(call, outcome);

    if (answer && !request->abandoned && outcome->code == KILN_OK)
        call->answer = *answer;
    else if (answer)
        reply_free(answer);
    free(request);
    call_release(call);
}

/* If this finds no memory the request runs to its end, which a cancelled one may do anyway. */
static void send_cancel(flight *request) {
    if (request->cancelled)
        return;
    request->cancelled = true;
    kiln_call *cancel = call_new(request->call->client, "cancel");
    kiln_set_int(cancel, "id", request->id);
    flight_start_internal(cancel);
}

void flight_cancel(flight *request) {
    if (request->id == 0)
        flight_end(request, &call_cancelled, NULL);
    else
        send_cancel(request);
}

void flight_abandon(flight *request, const error *outcome) {
    if (request->id == 0) {
        flight_end(request, outcome, NULL);
        return;
    }
    send_cancel(request);
    request->abandoned = true;
    finish_call(request->call, outcome);
}
