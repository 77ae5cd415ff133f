#include "server/warm_up.h"

#include "server/clock.h"
#include "server/outputs.h"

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

bool warm_up(const executor *stream, error *err) {
    executor silent = *stream;
    silent.done = (completion){0};
    for (const op *const *method = op_registry; *method; method++) {
        bool more = (*method)->backends[stream->pool->device->backend].run;
        for (unsigned index = 0; more; index++) {
            request call = {.op = *method}, *batch = &call;
            more = sample_prepare(&call, index);
            if (more)
                executor_run(&silent, &batch, 1, err);
            sample_free(&call);
            *err = call.job.err;
            if (err->code != KILN_OK)
                return false;
        }
    }
    return true;
}
