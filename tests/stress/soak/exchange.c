#include "tests/stress/soak/exchange.h"

static size_t bytes_of(const example_tensor *tensor) {
    return (size_t)layout_elements(&tensor->layout) * sizeof(element);
}

static layout padded_layout(const example_tensor *tensor) {
    layout padded = tensor->layout;
    padded.shape[0] = tensor->capacity;
    layout_make_contiguous(&padded);
    return padded;
}

static element *clear_room(example_tensor *result, element *next) {
    layout padded = padded_layout(result);
    result->place = next;
    for (int64_t i = 0; i <= layout_elements(&padded); i++)
        next++->integer = UNWRITTEN;
    return next;
}

void exchange_place(example *sample, const mapping *region, size_t slot, input_placing inputs) {
    element *next = (element *)(region->data + slot * SLOT_BYTES) + random_between(0, 3);
    for (example_tensor *input = sample->inputs; input < sample->inputs + sample->input_count; input++) {
        if (inputs == ALL_INLINE || (inputs == MIXED && one_in(2)))
            continue;
        input->place = memcpy(next, input->values, bytes_of(input));
        next += layout_elements(&input->layout);
        next++->integer = UNWRITTEN;
    }
    bool has_out = one_in(2);
    for (example_tensor *result = sample->results; result < sample->results + sample->result_count;
         result++) {
        if (!has_out || one_in(4))
            continue;
        if (strcmp(result->name, "grad") == 0 && sample->inputs[0].place && one_in(2))
            result->place = sample->inputs[0].place;
        else
            next = clear_room(result, next);
    }
}

static void write_tensor(writer *out, const example_tensor *tensor, const mapping *region) {
    layout padded = padded_layout(tensor);
    write_string(out, tensor->name);
    if (tensor->place)
        descriptor_write_region(out, &padded, region->id, (uint64_t)((char *)tensor->place - region->data));
    else
        memcpy(descriptor_write_inline(out, &padded, bytes_of(tensor)), tensor->values, bytes_of(tensor));
}

uint64_t exchange_write(wire *link, const example *sample, const mapping *region, double timeout_ms) {
    writer *out = &link->out;
    bool is_nms = sample->kind == RIGHT_NMS;
    uint64_t id = wire_begin(link, sample->method, sample->input_count + (is_nms ? 4 : 2));
    for (size_t i = 0; i < sample->input_count; i++)
        write_tensor(out, &sample->inputs[i], region);
    if (is_nms) {
        write_string(out, "iou_threshold");
        write_float(out, 0.5);
        write_string(out, "return_boxes");
        write_bool(out, true);
    }
    write_string(out, "timeout_ms");
    if (timeout_ms < 0)
        write_nil(out);
    else
        write_float(out, timeout_ms);

    size_t placed = 0;
    for (size_t i = 0; i < sample->result_count; i++)
        placed += sample->results[i].place != NULL;
    write_string(out, "out");
    write_map(out, placed);
    for (size_t i = 0; i < sample->result_count; i++)
        if (sample->results[i].place)
            write_tensor(out, &sample->results[i], region);
    return id;
}

descriptor exchange_find(const example_tensor *due, const msgpack_object *result, const mapping *region) {
    descriptor found;
    error err;
    if (!descriptor_read(field(result, due->name), due->name, false, &found, &err))
        fail("a reply is malformed: %s", err.message);
    if (found.in_region != (due->place != NULL) || found.layout.dtype != due->layout.dtype ||
        !layout_is_contiguous(&found.layout) ||
        (due->place && (found.region != region->id || !descriptor_fits(&found, region->size) ||
                        region->data + found.offset != (char *)due->place)))
        fail("a wrong answer: %s has another type or place than was asked for", due->name);
    if (!due->place)
        return found;
    layout padded = padded_layout(due);
    if (due->place[layout_elements(&padded)].integer != UNWRITTEN)
        fail("a wrong answer: the daemon wrote past the end of out.%s", due->name);
    found.data = (const char *)due->place;
    return found;
}

element element_at(const descriptor *tensor, int64_t index) {
    element value;
    memcpy(&value, tensor->data + (size_t)index * sizeof value, sizeof value);
    return value;
}
