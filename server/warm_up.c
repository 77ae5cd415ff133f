#include "server/warm_up.h"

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

static bool run_sample(const executor *stream, request *call, error *err) {
    request *batch = call;
    if (give_zeros(call) && call->op->plan(&call->job) && outputs_bind(call, NULL, NULL))
        executor_run(stream, &batch, 1, err);
    for (size_t i = 0; i < call->op->param_count; i++)
        free(call->inputs[i].address);
    writer_free(&call->reply);
    *err = call->job.err;
    return err->code == KILN_OK;
}

bool warm_up(const executor *stream, error *err) {
    executor silent = *stream;
    silent.done = (completion){0};
    for (const op *const *method = op_registry; *method; method++) {
        for (unsigned index = 0; (*method)->backends[stream->pool->device->backend].run; index++) {
            request call = {.op = *method, .max_reply_bytes = UINT32_MAX};
            if (!call.op->sample(&call.job, index))
                break;
            if (!run_sample(&silent, &call, err))
                return false;
        }
    }
    return true;
}
