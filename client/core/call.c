#include "client/core/call.h"

#include "client/core/client.h"
#include "client/core/errors.h"
#include "client/remote/region.h"

#include <endian.h>
#include <stdlib.h>
#include <string.h>

/* The id and the maps' sizes have fixed widths, so that they can be filled in last. */
static const uint8_t request_start[] = {0x94, 0x00, 0xce, 0, 0, 0, 0};
static const uint8_t map_start[] = {0xde, 0, 0};
enum { ID_AT = 3, MAX_ENTRIES = UINT16_MAX - 1 };

static void open_map(request_part *part) {
    part->count_at = part->encoded.length + 1;
    write_raw(&part->encoded, map_start, sizeof map_start);
}

kiln_call *call_new(kiln_client *client, const char *method) {
    kiln_call *call = calloc(1, sizeof *call);
    if (!call)
        return NULL;
    request_part *parameters = &call->parts[PART_PARAMETERS];
    write_raw(&parameters->encoded, request_start, sizeof request_start);
    write_string(&parameters->encoded, method);
    write_array(&parameters->encoded, 1);
    open_map(parameters);
    if (parameters->encoded.failed) {
        writer_free(&parameters->encoded);
        free(call);
        return NULL;
    }
    call->client = client;
    client->references++;
    call->references = 1;
    list_init(&call->finished_link);
    return call;
}

void call_release(kiln_call *call) {
    if (--call->references > 0)
        return;
    for (size_t i = 0; i < call->use_count; i++)
        region_release(call->uses[i].region);
    if (call->region_to_map)
        region_release(call->region_to_map);
    for (int part = 0; part < PART_COUNT; part++)
        writer_free(&call->parts[part].encoded);
    reply_free(&call->answer);
    client_release(call->client);
    free(call->uses);
    free(call->destinations);
    free(call);
}

static bool may_add_entry(kiln_call *call, part_kind part, const char *name) {
    error *err = &call->setter_failure;
    if (err->code != KILN_OK)
        return false;
    if (!name)
        return FAIL(err, KILN_BAD_ARGUMENT, "a parameter's name must not be NULL");
    if (call->state == CALL_IN_FLIGHT)
        return FAIL(err, KILN_BAD_ARGUMENT, "%s: set while the call was in flight; wait for it first", name);
    if (call->parts[part].entries == MAX_ENTRIES)
        return FAIL(err, KILN_TOO_LARGE, "%s: a call takes at most %d parameters", name, MAX_ENTRIES);
    return true;
}

writer *call_begin_entry(kiln_call *call, part_kind part, const char *name) {
    if (!call || !may_add_entry(call, part, name))
        return NULL;
    request_part *entries = &call->parts[part];
    if (part == PART_OUTPUTS && entries->entries == 0) {
        write_string(&entries->encoded, "out");
        open_map(entries);
        call->parts[PART_PARAMETERS].entries++;
    }
    entries->entries++;
    write_string(&entries->encoded, name);
    return &entries->encoded;
}

bool call_is_well_formed(const kiln_call *call, error *err) {
    if (call->setter_failure.code != KILN_OK) {
        *err = call->setter_failure;
        return false;
    }
    if (call->parts[PART_PARAMETERS].encoded.failed || call->parts[PART_OUTPUTS].encoded.failed) {
        error_no_memory(err, "the request; tensors in a region are not copied");
        return false;
    }
    return true;
}

void call_stamp_id(writer *request, uint32_t id) {
    id = htobe32(id);
    memcpy(request->bytes + ID_AT, &id, sizeof id);
}

void call_stamp(kiln_call *call, uint32_t id) {
    call_stamp_id(&call->parts[PART_PARAMETERS].encoded, id);
    for (request_part *part = call->parts; part < call->parts + PART_COUNT; part++) {
        uint16_t entries = htobe16((uint16_t)part->entries);
        if (entries > 0)
            memcpy(part->encoded.bytes + part->count_at, &entries, sizeof entries);
    }
    for (size_t i = 0; i < call->use_count; i++) {
        region_use *use = &call->uses[i];
        use->sent_id = use->region->id;
        uint64_t region_id = htobe64(use->sent_id);
        memcpy(call->parts[use->part].encoded.bytes + use->id_at, &region_id, sizeof region_id);
    }
}

bool call_uses_region(const kiln_call *call, const kiln_region *region) {
    for (size_t i = 0; i < call->use_count; i++)
        if (call->uses[i].region == region)
            return true;
    return false;
}

bool call_finds_on_gpu(const kiln_call *call, const void *data) {
    for (size_t i = 0; i < call->use_count; i++) {
        const kiln_region *region = call->uses[i].region;
        if (region->on_gpu && (uintptr_t)data - (uintptr_t)region->data < region->size)
            return true;
    }
    return false;
}

bool call_output_overlaps_input(const kiln_call *call) {
    for (size_t i = 0; i < call->use_count; i++) {
        for (size_t j = 0; j < i; j++) {
            const region_use *a = &call->uses[i], *b = &call->uses[j];
            if (a->part != b->part && a->region == b->region &&
                layouts_overlap(&a->layout, a->offset, &b->layout, b->offset))
                return true;
        }
    }
    return false;
}

kiln_status kiln_call_create(kiln_client *client, const char *method, kiln_call **call) {
    if (call)
        *call = NULL;
    if (!client || !method || !call)
        return REPORT_NULL("client, method and call");
    error err;
    if (!client_is_usable(client, &err))
        return report(&err);
    *call = call_new(client, method);
    if (*call)
        return KILN_OK;
    error_no_memory(&err, "a call");
    return report(&err);
}

void kiln_set_bool(kiln_call *call, const char *name, bool value) {
    writer *out = call_begin_entry(call, PART_PARAMETERS, name);
    if (out)
        write_bool(out, value);
}

void kiln_set_int(kiln_call *call, const char *name, int64_t value) {
    writer *out = call_begin_entry(call, PART_PARAMETERS, name);
    if (out)
        write_int(out, value);
}

void kiln_set_int_pair(kiln_call *call, const char *name, int64_t first, int64_t second) {
    writer *out = call_begin_entry(call, PART_PARAMETERS, name);
    if (!out)
        return;
    write_array(out, 2);
    write_int(out, first);
    write_int(out, second);
}

void kiln_set_float(kiln_call *call, const char *name, double value) {
    writer *out = call_begin_entry(call, PART_PARAMETERS, name);
    if (out)
        write_float(out, value);
}

void kiln_set_string(kiln_call *call, const char *name, const char *value) {
    writer *out = call_begin_entry(call, PART_PARAMETERS, name);
    if (!out)
        return;
    if (value)
        write_string(out, value);
    else
        error_set(&call->setter_failure, KILN_BAD_ARGUMENT, "%s: found NULL, expected a string", name);
}

void kiln_set_bytes(kiln_call *call, const char *name, const void *bytes, size_t length) {
    writer *out = call_begin_entry(call, PART_PARAMETERS, name);
    if (!out)
        return;
    if (!bytes && length > 0)
        error_set(&call->setter_failure, KILN_BAD_ARGUMENT, "%s: found NULL, expected %zu bytes", name,
                  length);
    else if (length > UINT32_MAX)
        error_set(&call->setter_failure, KILN_TOO_LARGE, "%s: found %zu bytes, expected under 4 GiB", name,
                  length);
    else
        write_bin(out, bytes, length);
}

void kiln_call_set_context(kiln_call *call, void *context) {
    if (call)
        call->context = context;
}

void *kiln_call_context(const kiln_call *call) {
    return call ? call->context : NULL;
}
