/* The registry of kilnd_novel, whose one operator no client has heard of. */
#include "kernels/op.h"

enum { LEVELS, SHIFTS, COPIES, WITH_LAST, PARAM_COUNT };
enum { TABLE, LAST, RESULT_COUNT };

static bool plan(op_job *job) {
    const layout *levels = &job->args[LEVELS].tensor.layout, *shifts = &job->args[SHIFTS].tensor.layout;
    if (levels->rank != 1 || shifts->rank != 1)
        return FAIL(&job->err, KILN_BAD_ARGUMENT, "levels: expected [N] beside shifts [K]");
    int64_t copies = job->args[COPIES].integer, rows = levels->shape[0], columns = shifts->shape[0];
    job->outputs[TABLE] =
        (op_output){.produced = true, .tensor.layout = {KILN_F64, 3, {copies, rows, columns}, {0}}};
    job->outputs[LAST] =
        (op_output){.produced = job->args[WITH_LAST].integer, .tensor.layout = {KILN_F64, 1, {1}, {1}}};
    layout_make_contiguous(&job->outputs[TABLE].tensor.layout);
    job->cost_us[BACKEND_CPU] = job->cost_us[BACKEND_CUDA] = job->worst_cpu_us = 1;
    return true;
}

static bool no_sample(op_job *job, unsigned index) {
    (void)job, (void)index;
    return false;
}

static void measure(op_batch *batch) {
    (void)batch;
}

/* Sets table[c, n, k] = levels[n] + shifts[k]. The mock GPU's memory is the host's, so this serves both. */
static void fill(const op_job *job) {
    const op_tensor *levels = &job->args[LEVELS].tensor, *shifts = &job->args[SHIFTS].tensor,
                    *table = &job->outputs[TABLE].tensor;
    const int64_t *shape = table->layout.shape, *strides = table->layout.strides;
    for (int64_t i = 0; i < layout_elements(&table->layout); i++) {
        int64_t c = i / shape[2] / shape[1], n = i / shape[2] % shape[1], k = i % shape[2];
        double value = (double)((const float *)levels->data)[n * levels->layout.strides[0]] +
                       (double)((const int64_t *)shifts->data)[k * shifts->layout.strides[0]];
        ((double *)table->data)[c * strides[0] + n * strides[1] + k * strides[2]] = value;
        if (job->outputs[LAST].produced)
            *(double *)job->outputs[LAST].tensor.data = value;
    }
}

static void run(op_batch *batch) {
    for (size_t i = 0; i < batch->count; i++) {
        if (batch->jobs[i]) {
            fill(batch->jobs[i]);
            batch->jobs[i]->finished = true;
        }
    }
}

static const op_param params[PARAM_COUNT] = {
    [LEVELS] = {"levels", PARAM_TENSOR, .required = true, .dtypes = 1 << KILN_F32},
    [SHIFTS] = {"shifts", PARAM_TENSOR, .required = true, .dtypes = 1 << KILN_I64},
    [COPIES] = {"copies", PARAM_INT, .required = true, .min = 1, .max = 1e6},
    [WITH_LAST] = {.name = "with_last", .kind = PARAM_BOOL},
};
static const char *const results[RESULT_COUNT] = {"table", "last"};
static const op tabulate_op = {.name = "tabulate",
                               .params = params,
                               .param_count = PARAM_COUNT,
                               .results = results,
                               .result_count = RESULT_COUNT,
                               .plan = plan,
                               .sample = no_sample,
                               .backends = {{measure, run}, {measure, run}}};

const op *const op_registry[] = {&tabulate_op, NULL};
