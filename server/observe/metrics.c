#include "server/observe/metrics.h"

#include "proto/value.h"
#include "server/net/reply.h"
#include "server/observe/stats.h"
#include "server/server.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_BUCKETS = 16, ERROR_CODES = KILN_DEVICE + 1 };

typedef enum measure { QUEUED, RUNNING, BATCH_SIZE, MEASURE_COUNT } measure;

/* Bounds are in nanoseconds or requests, and end with 0. */
static const uint64_t time_bounds[] = {10000,   25000,    50000,     100000,     250000,      500000, 1000000,
                                       2500000, 10000000, 100000000, 1000000000, 10000000000, 0};
static const uint64_t size_bounds[] = {1, 2, 4, 8, 16, 32, 64, 128, 0};

static const struct {
    const char *name, *help;
    const uint64_t *bounds;
    double unit;
} measures[MEASURE_COUNT] = {
    {"request_queued_seconds", "The time from reading a request to starting it.", time_bounds, 1e-9},
    {"request_running_seconds", "The time from starting a request to its reply.", time_bounds, 1e-9},
    {"batch_size", "The requests in a batch.", size_bounds, 1}};

typedef struct histogram {
    uint64_t buckets[MAX_BUCKETS], count;
    double sum;
} histogram;

typedef struct method_counts {
    const char *name; /* NULL for the last, which counts all other messages */
    uint64_t requests, errors[ERROR_CODES];
    histogram histograms[MEASURE_COUNT][BACKEND_COUNT];
} method_counts;

struct metrics {
    size_t count;
    method_counts methods[];
};

metrics *metrics_create(void) {
    size_t count = 1;
    while (method_name(count - 1))
        count++;
    metrics *self = calloc(1, sizeof *self + count * sizeof *self->methods);
    for (size_t i = 0; self && i < count; i++)
        self->methods[self->count++].name = method_name(i);
    return self;
}

void metrics_destroy(metrics *self) {
    free(self);
}

/* By address, so that no text of a client's ever becomes a label. */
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

static void observe(method_counts *counts, measure what, backend where, uint64_t value) {
    histogram *seen = &counts->histograms[what][where];
    size_t bucket = 0;
    while (measures[what].bounds[bucket] && value > measures[what].bounds[bucket])
        bucket++;
    seen->buckets[bucket]++;
    seen->count++;
    seen->sum += (double)value;
}

void metrics_time_request(metrics *self, const char *method, backend where, uint64_t queued_ns,
                          uint64_t running_ns) {
    method_counts *counts = counts_of(self, method);
    observe(counts, QUEUED, where, queued_ns);
    observe(counts, RUNNING, where, running_ns);
}

void metrics_count_batch(metrics *self, const char *method, backend where, size_t requests) {
    observe(counts_of(self, method), BATCH_SIZE, where, requests);
}

static const char *label_of(const method_counts *counts) {
    return counts->name ? counts->name : "unknown";
}

static void describe(FILE *out, const char *name, const char *type, const char *help) {
    fprintf(out, "# HELP kiln_%s %s\n# TYPE kiln_%s %s\n", name, help, name, type);
}

static void write_counts(FILE *out, const metrics *self) {
    const method_counts *end = self->methods + self->count;
    describe(out, "requests_total", "counter", "Messages read.");
    for (const method_counts *counts = self->methods; counts < end; counts++)
        fprintf(out, "kiln_requests_total{method=\"%s\"} %" PRIu64 "\n", label_of(counts), counts->requests);
    describe(out, "errors_total", "counter", "Error replies.");
    for (const method_counts *counts = self->methods; counts < end; counts++)
        for (kiln_status code = KILN_BAD_REQUEST; code <= KILN_DEVICE; code++)
            fprintf(out, "kiln_errors_total{method=\"%s\",code=\"%s\"} %" PRIu64 "\n", label_of(counts),
                    status_name(code), counts->errors[code]);
}

static void write_histogram(FILE *out, const method_counts *counts, measure what, backend where) {
    const histogram *seen = &counts->histograms[what][where];
    const char *name = measures[what].name;
    strbuf labels = {""};
    strbuf_append(&labels, "method=\"%s\",backend=\"%s\"", label_of(counts),
                  where == BACKEND_CPU ? "cpu" : "cuda");
    uint64_t so_far = 0;
    for (size_t bucket = 0; measures[what].bounds[bucket]; bucket++)
        fprintf(out, "kiln_%s_bucket{%s,le=\"%g\"} %" PRIu64 "\n", name, labels.text,
                (double)measures[what].bounds[bucket] * measures[what].unit, so_far += seen->buckets[bucket]);
    fprintf(out, "kiln_%s_bucket{%s,le=\"+Inf\"} %" PRIu64 "\n", name, labels.text, seen->count);
    fprintf(out, "kiln_%s_sum{%s} %.15g\n", name, labels.text, seen->sum * measures[what].unit);
    fprintf(out, "kiln_%s_count{%s} %" PRIu64 "\n", name, labels.text, seen->count);
}

static void write_histograms(FILE *out, const metrics *self) {
    for (measure what = QUEUED; what < MEASURE_COUNT; what++) {
        describe(out, measures[what].name, "histogram", measures[what].help);
        for (size_t i = 0; i < self->count; i++)
            for (backend where = BACKEND_CPU; where < BACKEND_COUNT; where++)
                if (self->methods[i].histograms[what][where].count > 0)
                    write_histogram(out, &self->methods[i], what, where);
    }
}

static void write_figures(FILE *out, const figures *all) {
    for (const figure_kind *kind = figure_kinds; kind < figure_kinds + FIGURE_COUNT; kind++) {
        if (!kind->metric)
            continue;
        describe(out, kind->metric, strstr(kind->metric, "_total") ? "counter" : "gauge", kind->help);
        fprintf(out, "kiln_%s %" PRIu64 "\n", kind->metric, figure_value(all, kind));
    }
}

char *metrics_text(server *owner) {
    char *text = NULL;
    size_t length;
    FILE *out = open_memstream(&text, &length);
    if (!out)
        return NULL;
    figures all = figures_of(owner);
    describe(out, "build_info", "gauge", "The daemon's version.");
    fputs("kiln_build_info{version=\"" KILN_VERSION "\"} 1\n", out);
    write_counts(out, owner->metrics);
    write_histograms(out, owner->metrics);
    write_figures(out, &all);
    bool failed = ferror(out);
    if (fclose(out) == 0 && !failed)
        return text;
    free(text);
    return NULL;
}

bool method_metrics(invocation *asked, error *err) {
    if (!value_match_keys(asked->params, "metrics", NULL, 0, NULL, err))
        return false;
    char *text = metrics_text(asked->from->server);
    if (!text)
        return FAIL(err, KILN_OUT_OF_MEMORY, "there is no memory for the metrics");
    writer out = {0};
    reply_begin_result(&out, asked->id, 1);
    write_string_field(&out, "text", text);
    free(text);
    connection_reply(asked->from, &out);
    return true;
}
