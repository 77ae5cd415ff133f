#include "client/remote/copying.h"

#include "client/remote/request.h"
#include "client/remote/results.h"
#include "proto/value.h"

#include <endian.h>
#include <inttypes.h>
#include <string.h>

static strbuf name_of(const remote_call *call, const region_use *use) {
    strbuf name = {""};
    const char *end = call->parts[use->part].encoded.bytes + use->value_at;
    strbuf_append(&name, "%.*s", (int)use->name_length, end - use->name_length);
    return name;
}

static char *data_of(const region_use *use) {
    return use->region->base.data + use->offset;
}

/* ---- The request ---- */

static bool is_gradient_on_logits(const remote_call *call, const region_use *output,
                                  const region_use *input) {
    const layout *a = &output->layout, *b = &input->layout;
    return output->offset == input->offset && a->dtype == b->dtype && a->rank == b->rank &&
           memcmp(a->shape, b->shape, sizeof a->shape) == 0 &&
           memcmp(a->strides, b->strides, sizeof a->strides) == 0 &&
           strcmp(name_of(call, output).text, "grad") == 0 &&
           strcmp(name_of(call, input).text, "logits") == 0;
}

/* The daemon never sees where these outputs lie, so its rules are applied here. */
static bool check_output(const remote_call *call, const region_use *output, error *err) {
    strbuf name = name_of(call, output);
    if (layout_overlaps_itself(&output->layout))
        return FAIL(err, KILN_BAD_ARGUMENT,
                    "out.%s: its strides make it overlap itself, expected a place for each element",
                    name.text);
    for (const region_use *other = call->uses; other < call->uses + call->use_count; other++) {
        if (other == output)
            continue;
        bool is_input = other->part == PART_PARAMETERS;
        if (!is_input && strcmp(name.text, name_of(call, other).text) == 0)
            return FAIL(err, KILN_BAD_ARGUMENT, "out.%s: found twice, expected each result once", name.text);
        if (other->region == output->region &&
            layouts_overlap(&output->layout, output->offset, &other->layout, other->offset) &&
            !(is_input && is_gradient_on_logits(call, output, other)))
            return FAIL(err, KILN_BAD_ARGUMENT, "out.%s: overlaps %s%s, expected memory of its own",
                        name.text, is_input ? "the input " : "out.", name_of(call, other).text);
    }
    return true;
}

static bool check_use(const remote_call *call, const region_use *use, error *err) {
    size_t size = dtype_size(use->layout.dtype);
    if (use->offset % size != 0)
        return FAIL(err, KILN_BAD_ARGUMENT, "%s.offset: found %" PRIu64 ", expected a multiple of %zu for %s",
                    name_of(call, use).text, use->offset, size, dtype_name(use->layout.dtype));
    return use->part == PART_PARAMETERS || check_output(call, use, err);
}

bool copying_write_request(remote_call *call, writer *request, error *err) {
    const request_part *parameters = &call->parts[PART_PARAMETERS];
    size_t taken = 0;
    for (size_t i = 0; i < call->use_count; i++) {
        region_use *use = &call->uses[i];
        if (!check_use(call, use, err))
            return false;
        use->sent_id = i; /* the daemon gave no id, and the rewritten reply needs one */
        if (use->part == PART_OUTPUTS)
            continue;
        tensor_view input = {.layout = use->layout, .data = data_of(use)};
        layout_span(&input.layout, &input.span);
        write_raw(request, parameters->encoded.bytes + taken, use->value_at - taken);
        if (!request_write_inline(request, &input, name_of(call, use).text, err))
            return false;
        taken = use->id_at + sizeof use->sent_id;
    }
    write_raw(request, parameters->encoded.bytes + taken, parameters->encoded.length - taken);
    if (request->failed)
        return FAIL_NO_MEMORY(err, "the request; behind a proxy, tensors in a region are copied");
    bool drops_out = call->parts[PART_OUTPUTS].entries > 0;
    uint16_t entries = htobe16((uint16_t)(parameters->entries - drops_out));
    memcpy(request->bytes + parameters->count_at, &entries, sizeof entries);
    return true;
}

/* ---- The reply ---- */

/* Reads the result for an output, and checks that it fits there. */
static bool read_result(const remote_call *call, const region_use *output, const reply *answer,
                        descriptor *result, error *err) {
    strbuf name = name_of(call, output);
    const msgpack_object *value = strchr(name.text, '.') ? NULL : reply_find(answer, name.text);
    if (!value || answer->result->type != MSGPACK_OBJECT_MAP)
        return FAIL(err, KILN_BAD_ARGUMENT,
                    "out.%s: these parameters give no such result, expected only those that they give",
                    name.text);
    return results_read_inline(value, name.text, result, err) &&
           layout_check_place(&output->layout, &result->layout, result->layout.shape[0], name.text, err);
}

/* The part of an output that its result fills. */
static layout filled_part(const region_use *output, const descriptor *result) {
    layout part = output->layout;
    part.shape[0] = result->layout.shape[0];
    return part;
}

static const region_use *output_named(const remote_call *call, const msgpack_object *key) {
    for (const region_use *use = call->uses; use < call->uses + call->use_count; use++)
        if (use->part == PART_OUTPUTS && value_is_string(key, name_of(call, use).text))
            return use;
    return NULL;
}

/* Rewrites the reply as a daemon that shared the regions would have sent it. */
static bool describe_outputs(const remote_call *call, const reply *answer, reply *described, error *err) {
    static const uint8_t reply_start[] = {0x94, 0x01, 0x00, 0xc0};
    const msgpack_object_map *results = &answer->result->via.map;
    writer out = {0};
    msgpack_packer packer = {&out, writer_append};
    write_raw(&out, reply_start, sizeof reply_start);
    write_map(&out, results->size);
    for (const msgpack_object_kv *pair = results->ptr; pair < results->ptr + results->size; pair++) {
        const region_use *output = output_named(call, &pair->key);
        descriptor result;
        msgpack_pack_object(&packer, pair->key);
        if (output && read_result(call, output, answer, &result, err)) {
            layout part = filled_part(output, &result);
            descriptor_write_region(&out, &part, output->sent_id, output->offset);
        } else {
            msgpack_pack_object(&packer, pair->val);
        }
    }
    if (out.failed)
        writer_free(&out); /* reply_decode reports the lack of memory */
    *described = (reply){.bytes = out.bytes, .length = out.length};
    return reply_decode(described, err) && err->code == KILN_OK;
}

bool copying_take_reply(const remote_call *call, reply *answer, error *err) {
    const region_use *end = call->uses + call->use_count;
    descriptor result;
    if (call->parts[PART_OUTPUTS].entries == 0)
        return results_fill_destinations(call, answer, err);
    for (const region_use *use = call->uses; use < end; use++)
        if (use->part == PART_OUTPUTS && !read_result(call, use, answer, &result, err))
            return false;
    reply described;
    if (!describe_outputs(call, answer, &described, err) || !results_fill_destinations(call, answer, err)) {
        reply_free(&described);
        return false;
    }
    for (const region_use *use = call->uses; use < end; use++) {
        if (use->part == PART_OUTPUTS && read_result(call, use, answer, &result, err)) {
            layout part = filled_part(use, &result);
            layout_scatter(&part, data_of(use), result.data);
        }
    }
    reply_free(answer);
    *answer = described;
    return true;
}
