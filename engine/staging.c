#include "engine/staging.h"

#include "engine/outputs.h"
#include "proto/descriptor.h"
#include "server/net/reply.h"

#include <stdlib.h>
#include <string.h>

/* Past these, the driver's own copy between ordinary memory and the device beats one through a pinned block.
 */
enum { LARGEST_PINNED_INPUT = 256 << 10, LARGEST_PINNED_OUTPUT = 4 << 20 };

enum { WIDEST_LOAD = 16 };

/* Below this, starting a copy takes longer than a mirror saves. */
enum { SMALLEST_MIRROR = 128 << 10 };

static size_t offset_in_region(const binding *bound) {
    return (size_t)(bound->address - bound->region->base);
}

static placement choose(const binding *bound, memory_pool *pool, size_t largest_pinned, size_t staged_bytes) {
    bool reaches_host = !pool->device->table->pin;
    if (bound->span == 0)
        return PLACED_IN_PLACE;
    if (bound->region && region_pin(bound->region, pool, offset_in_region(bound), bound->span))
        return PLACED_IN_PLACE;
    if (reaches_host && bound->address && (uintptr_t)bound->address % dtype_size(bound->layout.dtype) == 0)
        return PLACED_IN_PLACE;
    return reaches_host || staged_bytes <= largest_pinned ? PLACED_PINNED : PLACED_ON_DEVICE;
}

static void *place(const binding *bound, arena *arenas, size_t bytes) {
    if (bound->placement == PLACED_IN_PLACE)
        return bound->address;
    /* A result may depend on alignment, and must not depend on whether a region could be pinned. */
    size_t skew = bound->region ? offset_in_region(bound) % WIDEST_LOAD : 0;
    char *start = arena_take(&arenas[bound->placement == PLACED_PINNED ? MEMORY_PINNED : MEMORY_DEVICE],
                             skew + bytes, 1);
    return start ? start + skew : NULL;
}

/* An input is staged with its strides, an output without. */
static size_t contiguous_bytes(const layout *tensor) {
    return (size_t)tensor->shape[0] * output_row_bytes(tensor);
}

/* An input's gaps may be copied along with it, and an output's belong to the client. */
static void consider_mirror(binding *bound, const memory_pool *pool, bool is_input) {
    bool crosses_pcie = pool->device->table->pin && bound->region && !bound->region->home;
    if (crosses_pcie && bound->placement == PLACED_IN_PLACE && bound->span >= SMALLEST_MIRROR &&
        bound->span <= OP_LARGEST_MIRROR &&
        bound->span <= (is_input ? 2 : 1) * contiguous_bytes(&bound->layout))
        bound->placement = PLACED_MIRRORED;
}

void staging_measure(request *call, memory_pool *pool, bool with_mirrors, arena *arenas) {
    with_mirrors &= call->op->mirrors_regions;
    for (size_t i = 0; i < call->op->param_count; i++) {
        binding *bound = request_input(call, i);
        if (!bound)
            continue;
        bound->placement = choose(bound, pool, LARGEST_PINNED_INPUT, bound->span);
        if (with_mirrors)
            consider_mirror(bound, pool, true);
        place(bound, arenas, bound->span);
    }
    for (size_t i = 0; i < call->op->result_count; i++) {
        binding *bound = &call->outputs[i];
        bound->placement = choose(bound, pool, LARGEST_PINNED_OUTPUT, contiguous_bytes(&bound->layout));
        if (with_mirrors && !call->job.outputs[i].ragged)
            consider_mirror(bound, pool, false);
        place(bound, arenas, contiguous_bytes(&bound->layout));
    }
}

/* `to` or `from` is the binding's address. */
static void copy_span(const binding *bound, device *target, void *stream, char *to, const char *from) {
    for (size_t done = 0, bytes; done < bound->span; done += bytes) {
        bytes = bound->region ? region_piece_length(offset_in_region(bound) + done, bound->span - done)
                              : bound->span;
        target->table->copy(target, stream, to + done, from + done, bytes);
    }
}

void staging_load(request *call, device *target, void *stream, arena *arenas) {
    for (size_t i = 0; i < call->op->param_count; i++) {
        const binding *bound = request_input(call, i);
        if (!bound)
            continue;
        void *data = call->job.args[i].tensor.data = place(bound, arenas, bound->span);
        if (bound->placement == PLACED_PINNED)
            memcpy(data, bound->address, bound->span); // NOLINT(*NonNullParamChecker): its arena has a base
        else if (bound->placement != PLACED_IN_PLACE)
            copy_span(bound, target, stream, data, bound->address);
    }
    for (size_t i = 0; i < call->op->result_count; i++) {
        const binding *bound = &call->outputs[i];
        op_output *output = &call->job.outputs[i];
        output->tensor = (op_tensor){bound->layout, place(bound, arenas, contiguous_bytes(&bound->layout))};
        if (bound->placement == PLACED_PINNED || bound->placement == PLACED_ON_DEVICE)
            layout_make_contiguous(&output->tensor.layout);
        if (output->ragged)
            output->rows = 0;
    }
}

typedef struct unloading {
    request *call;
    device *source;
    void *stream;
    uint64_t spin_ns;
    bool device_failed;
} unloading;

static void await_copies(unloading *state) {
    state->device_failed |=
        !state->source->table->wait(state->source, state->stream, state->spin_ns, &state->call->job.err);
}

static void fetch(unloading *state, const binding *bound, void *to, const void *from, size_t bytes) {
    if (!to || bytes == 0)
        return;
    if (bound->placement != PLACED_ON_DEVICE) {
        memcpy(to, from, bytes);
        return;
    }
    state->source->table->copy(state->source, state->stream, to, from, bytes);
    await_copies(state);
}

static void deliver_to_region(unloading *state, const binding *bound, const layout *shape,
                              const void *staged) {
    if (bound->placement == PLACED_MIRRORED) {
        copy_span(bound, state->source, state->stream, bound->address, staged);
        await_copies(state);
    }
    if (bound->placement == PLACED_PINNED)
        layout_scatter(shape, bound->address, staged);
    if (bound->placement != PLACED_ON_DEVICE || contiguous_bytes(shape) == 0)
        return;
    void *fetched = malloc(contiguous_bytes(shape));
    fetch(state, bound, fetched, staged, contiguous_bytes(shape));
    if (!fetched)
        state->call->reply.failed = true;
    else if (!state->device_failed)
        layout_scatter(shape, bound->address, fetched);
    free(fetched);
}

static void deliver(unloading *state, size_t index) {
    request *call = state->call;
    const binding *bound = &call->outputs[index];
    const op_output *output = &call->job.outputs[index];
    layout shape = bound->layout;
    shape.shape[0] = output->rows;
    write_string(&call->reply, call->op->results[index]);
    if (bound->region) {
        deliver_to_region(state, bound, &shape, output->tensor.data);
        descriptor_write_region(&call->reply, &shape, bound->region->id, offset_in_region(bound));
    } else {
        size_t bytes = contiguous_bytes(&shape);
        fetch(state, bound, descriptor_write_inline(&call->reply, &shape, bytes), output->tensor.data, bytes);
    }
}

bool staging_unload(request *call, device *source, void *stream, uint64_t spin_ns) {
    if (!outputs_fit(call))
        return true;
    size_t fields = 0, bytes = 0;
    for (size_t i = 0; i < call->op->result_count; i++) {
        fields += call->job.outputs[i].produced;
        if (!call->outputs[i].region)
            bytes += (size_t)call->job.outputs[i].rows * output_row_bytes(&call->outputs[i].layout);
    }
    unloading state = {call, source, stream, spin_ns, false};
    writer_reserve(&call->reply, bytes + 1);
    reply_begin_result(&call->reply, call->id, fields);
    for (size_t i = 0; i < call->op->result_count; i++)
        if (call->job.outputs[i].produced)
            deliver(&state, i);
    if (call->reply.failed)
        error_set(&call->job.err, KILN_OUT_OF_MEMORY, "a reply of %zu bytes could not be allocated", bytes);
    if (call->job.err.code != KILN_OK)
        writer_free(&call->reply);
    return !state.device_failed;
}
