#include "server/observe/metrics.h"

#include <stdlib.h>

static const uint64_t time_bounds[] = {10000,   25000,    50000,     100000,     250000,      500000, 1000000,
                                       2500000, 10000000, 100000000, 1000000000, 10000000000, 0};
static const uint64_t size_bounds[] = {1, 2, 4, 8, 16, 32, 64, 128, 0};

const histogram_spec histogram_specs[HISTOGRAM_KINDS] = {
    {"request_queued_seconds", "The time from reading a request to starting it.", time_bounds, 1e-9},
    {"request_running_seconds", "The time from starting a request to its reply.", time_bounds, 1e-9},
    {"batch_size", "The requests in a batch.", size_bounds, 1}};

metrics *metrics_create(const char *const *builtins, size_t builtin_count) {
    size_t operators = 0;
    while (op_registry[operators])
        operators++;
    size_t count = operators + builtin_count + 1;
    metrics *self = calloc(1, sizeof *self + count * sizeof *self->methods);
    if (!self)
        return NULL;
    self->count = count;
    for (size_t i = 0; i + 1 < count; i++)
        self->methods[i].name = i < operators ? op_registry[i]->name : builtins[i - operators];
    return self;
}

/* Names are compared by address, so that no text of a client's ever becomes a label. */
static method_counts *counts_of(metrics *self, const char *method) {
    method_counts *counts = self->methods;
    while (counts->name && counts->name != method)
        counts++;
    return counts;
}

void metrics_count_request(metrics *self, const char *method) {
    counts_of(self, method)->requests++;
}

void metrics_count_error(metrics *self, const char *method, kiln_status code) {
    if ((unsigned)code < ERROR_CODES)
        counts_of(self, method)->errors[code]++;
}

void metrics_observe(metrics *self, const char *method, histogram_kind what, backend where, uint64_t value) {
    histogram *seen = &counts_of(self, method)->histograms[what][where];
    size_t bucket = 0;
    while (histogram_specs[what].bounds[bucket] && value > histogram_specs[what].bounds[bucket])
        bucket++;
    seen->buckets[bucket]++;
    seen->count++;
    seen->sum += (double)value;
}
