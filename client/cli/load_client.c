#include "client/cli/load_client.h"

#include "proto/clock.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* How soon a waiting client sees that the run was abandoned. */
enum { POLL_MS = 50 };

outcome load_client_prepare(load_client *client, size_t depth) {
    client->slots = calloc(depth, sizeof *client->slots);
    if (!client->slots)
        return FAILURE("there is no memory for %zu calls; lower --depth", depth);
    client->depth = depth;
    outcome status = SUCCEEDED;
    for (load_slot *slot = client->slots; slot < client->slots + depth && status == SUCCEEDED; slot++) {
        status = session_prepare(&client->session, &slot->call);
        kiln_call_set_context(slot->call, slot);
    }
    return status;
}

void load_client_close(load_client *client) {
    session_close(&client->session);
    for (size_t i = 0; i < client->depth; i++)
        kiln_call_free(client->slots[i].call);
    free(client->slots);
    writer_free(&client->checked);
}

static bool succeeded(load_client *client, kiln_status status) {
    return status == KILN_OK || FAIL(&client->failure, status, "%s", kiln_last_error());
}

static bool claim_request(load_control *control) {
    return atomic_fetch_sub_explicit(&control->requests_left, 1, memory_order_relaxed) > 0;
}

static bool submit(load_client *client, load_slot *slot, int64_t now) {
    slot->submitted_ns = now;
    return succeeded(client, kiln_submit(slot->call));
}

/* Compares decoded values, since one result has several encodings. */
static bool check_value(load_client *client, const void *bytes, size_t length) {
    msgpack_unpacked result = {0};
    if (msgpack_unpack_next(&result, bytes, length, NULL) != MSGPACK_UNPACK_SUCCESS)
        error_set(&client->failure, KILN_OUT_OF_MEMORY, "there is no memory to decode a reply");
    else
        client->answer_differed = !msgpack_object_equal(result.data, client->control->expected);
    msgpack_unpacked_destroy(&result);
    return client->failure.code == KILN_OK && !client->answer_differed;
}

static bool check_reply(load_client *client, kiln_call *call) {
    const void *bytes;
    size_t length;
    if (!succeeded(client, kiln_result_msgpack(call, &bytes, &length)))
        return false;
    if (length == client->checked.length && memcmp(bytes, client->checked.bytes, length) == 0)
        return true;
    if (!check_value(client, bytes, length))
        return false;
    writer_free(&client->checked);
    write_raw(&client->checked, bytes, length);
    return true;
}

/* Gives no call if the run is abandoned first. */
static bool await_reply(load_client *client, kiln_call **call) {
    *call = NULL;
    for (int64_t waited_ms = 0; !atomic_load(&client->control->abandoned); waited_ms += POLL_MS) {
        if (waited_ms * MILLISECOND_NS > client->control->timeout_ns)
            return FAIL(&client->failure, KILN_DEADLINE, "kilnd has not answered for %" PRId64 " ms",
                        waited_ms);
        kiln_status status = kiln_next(client->session.client, POLL_MS, call);
        if (status != KILN_PENDING)
            return succeeded(client, status);
    }
    return true;
}

static bool pump(load_client *client, load_control *control) {
    size_t in_flight = 0;
    for (; in_flight < client->depth && claim_request(control); in_flight++)
        if (!submit(client, &client->slots[in_flight], (int64_t)now_ns()))
            return false;
    while (in_flight > 0) {
        kiln_call *call;
        if (!await_reply(client, &call))
            return false;
        if (!call)
            return true;
        int64_t now = (int64_t)now_ns();
        load_slot *slot = kiln_call_context(call);
        if (!check_reply(client, call))
            return false;
        histogram_add(&client->latency_ns, (uint64_t)(now - slot->submitted_ns));
        atomic_store_explicit(&client->replies, client->latency_ns.count, memory_order_relaxed);
        if (now >= control->submit_until_ns || !claim_request(control))
            in_flight--;
        else if (!submit(client, slot, now))
            return false;
    }
    return true;
}

void *load_client_drive(void *argument) {
    load_client *client = argument;
    if (!pump(client, client->control))
        atomic_store(&client->control->abandoned, true);
    client->ended_ns = (int64_t)now_ns();
    return NULL;
}
