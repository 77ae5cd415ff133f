#include "engine/warmup.h"

#include "engine/outputs.h"
#include "proto/clock.h"

#include <stdlib.h>

static bool give_zeros(request *call) {
    for (size_t i = 0; i < call->op->param_count; i++) {
        if (!call->job.args[i].is_tensor)
            continue;
        layout *shape = &call->job.args[i].tensor.layout;
        binding *bound = &call->inputs[i];
        layout_make_contiguous(shape);
        layout_span(shape, &bound->span);
        bound->layout = *shape;
        bound->address = calloc(bound->span, 1);
        if (!bound->address)
            return FAIL(&call->job.err, KILN_OUT_OF_MEMORY, "no memory to warm up with");
    }
    return true;
}

bool sample_prepare(request *call, unsigned index) {
    call->max_reply_bytes = UINT32_MAX;
    call->deadline_ns = NEVER;
    return call->op->sample(&call->job, index) && give_zeros(call) && call->op->plan(&call->job) &&
           outputs_bind(call, NULL, NULL);
}

void sample_free(request *call) {
    for (size_t i = 0; i < call->op->param_count; i++)
        free(call->inputs[i].address);
    writer_free(&call->reply);
}

/* Takes each way in turn, over as many rounds as the most that it is offered, and records nothing. */
typedef struct rehearsal {
    op_tuner tuner; /* first, so that it leads back here */
    unsigned round, rounds;
} rehearsal;

static op_choice choose_in_turn(const op_tuner *tuner, const char *key, const char *const *ways) {
    (void)key;
    rehearsal *self = (rehearsal *)tuner;
    unsigned count = 1;
    while (ways[count])
        count++;
    self->rounds = count > self->rounds ? count : self->rounds;
    return (op_choice){self->round % count, true}; /* as a trial, for the kernels that only trials launch */
}

static void forget(const op_tuner *tuner, const char *key, unsigned way, double elapsed_us) {
    (void)tuner, (void)key, (void)way, (void)elapsed_us;
}

/* False past the last sample, and with an error. */
static bool rehearse(executor stream, const op *method, unsigned index, error *err) {
    rehearsal ways = {.tuner = {choose_in_turn, forget}, .rounds = 1};
    stream.tuner = &ways.tuner;
    stream.done = (completion){0};
    for (; ways.round < ways.rounds; ways.round++) {
        request call = {.op = method}, *batch = &call;
        bool exists = sample_prepare(&call, index);
        if (exists)
            executor_run(&stream, &batch, 1, err);
        sample_free(&call);
        *err = call.job.err;
        if (!exists || err->code != KILN_OK)
            return false;
    }
    return true;
}

bool warm_up(const executor *stream, error *err) {
    for (const op *const *method = op_registry; *method; method++) {
        if (!(*method)->backends[stream->pool->device->backend].run)
            continue;
        for (unsigned index = 0; rehearse(*stream, *method, index, err); index++)
            continue;
        if (err->code != KILN_OK)
            return false;
    }
    return true;
}
