#include "server/report/metrics_text.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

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

static void write_histogram(FILE *out, const method_counts *counts, histogram_kind what, backend where) {
    const histogram *seen = &counts->histograms[what][where];
    const char *name = histogram_specs[what].name;
    strbuf labels = {""};
    strbuf_append(&labels, "method=\"%s\",backend=\"%s\"", label_of(counts),
                  where == BACKEND_CPU ? "cpu" : "cuda");
    uint64_t so_far = 0;
    for (size_t bucket = 0; histogram_specs[what].bounds[bucket]; bucket++)
        fprintf(out, "kiln_%s_bucket{%s,le=\"%g\"} %" PRIu64 "\n", name, labels.text,
                (double)histogram_specs[what].bounds[bucket] * histogram_specs[what].unit,
                so_far += seen->buckets[bucket]);
    fprintf(out, "kiln_%s_bucket{%s,le=\"+Inf\"} %" PRIu64 "\n", name, labels.text, seen->count);
    fprintf(out, "kiln_%s_sum{%s} %.15g\n", name, labels.text, seen->sum * histogram_specs[what].unit);
    fprintf(out, "kiln_%s_count{%s} %" PRIu64 "\n", name, labels.text, seen->count);
}

static void write_histograms(FILE *out, const metrics *self) {
    for (histogram_kind what = QUEUED_TIME; what < HISTOGRAM_KINDS; what++) {
        describe(out, histogram_specs[what].name, "histogram", histogram_specs[what].help);
        for (size_t i = 0; i < self->count; i++)
            for (backend where = BACKEND_CPU; where < BACKEND_COUNT; where++)
                if (self->methods[i].histograms[what][where].count > 0)
                    write_histogram(out, &self->methods[i], what, where);
    }
}

static void write_stats(FILE *out, const report_sources *from) {
    stats_field all[STATS_FIELD_COUNT];
    stats_read(from, all);
    for (const stats_field *field = all; field < all + STATS_FIELD_COUNT; field++) {
        if (!field->metric)
            continue;
        describe(out, field->metric, strstr(field->metric, "_total") ? "counter" : "gauge", field->help);
        fprintf(out, "kiln_%s %" PRIu64 "\n", field->metric, field->value);
    }
}

char *metrics_text(const report_sources *from) {
    char *text = NULL;
    size_t length;
    FILE *out = open_memstream(&text, &length);
    if (!out)
        return NULL;
    describe(out, "build_info", "gauge", "The daemon's version.");
    fputs("kiln_build_info{version=\"" KILN_VERSION "\"} 1\n", out);
    write_counts(out, from->admission->clients->metrics);
    write_histograms(out, from->admission->clients->metrics);
    write_stats(out, from);
    bool failed = ferror(out);
    if (fclose(out) == 0 && !failed)
        return text;
    free(text);
    return NULL;
}
