/* Counts requests, errors and times for each method. report/ turns them into text. For the loop's thread. */
#ifndef KILN_SERVER_OBSERVE_METRICS_H
#define KILN_SERVER_OBSERVE_METRICS_H

#include "kernels/op.h"

enum { MAX_BUCKETS = 16, ERROR_CODES = KILN_DEVICE + 1 };

typedef enum histogram_kind { QUEUED_TIME, RUNNING_TIME, BATCH_SIZE, HISTOGRAM_KINDS } histogram_kind;

typedef struct histogram_spec {
    const char *name, *help;
    const uint64_t *bounds; /* in nanoseconds or requests; ends with 0 */
    double unit;
} histogram_spec;

extern const histogram_spec histogram_specs[HISTOGRAM_KINDS];

typedef struct histogram {
    uint64_t buckets[MAX_BUCKETS], count;
    double sum;
} histogram;

typedef struct method_counts {
    const char *name; /* NULL for the last, which counts all other messages */
    uint64_t requests, errors[ERROR_CODES];
    histogram histograms[HISTOGRAM_KINDS][BACKEND_COUNT];
} method_counts;

typedef struct metrics {
    size_t count;
    method_counts methods[];
} metrics;

/* The methods are the operators, and then the builtins that are named here. NULL without memory; free() it.
 */
metrics *metrics_create(const char *const *builtins, size_t builtin_count);

/* `method` is the daemon's own constant name, of an operator or a builtin, and NULL for any other message. */
void metrics_count_request(metrics *self, const char *method);
void metrics_count_error(metrics *self, const char *method, kiln_status code);

void metrics_observe(metrics *self, const char *method, histogram_kind what, backend where, uint64_t value);

#endif
