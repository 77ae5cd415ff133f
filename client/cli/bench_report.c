#include "client/cli/bench_report.h"

#include <inttypes.h>
#include <stdio.h>

static const struct {
    const char *name;
    double share;
} quantiles[] = {{"min", 0}, {"p50", 0.5}, {"p90", 0.9}, {"p99", 0.99}, {"p99.9", 0.999}, {"max", 1}};

enum { QUANTILE_COUNT = sizeof quantiles / sizeof *quantiles };

static double seconds(const load_stats *stats) {
    return (double)stats->elapsed_ns / 1e9;
}

static double replies_per_second(const load_stats *stats) {
    return stats->elapsed_ns > 0 ? (double)stats->latency_ns.count / seconds(stats) : 0;
}

static double mean_us(const histogram *latency_ns) {
    return (double)latency_ns->sum / (double)latency_ns->count / 1e3;
}

static double quantile_us(const histogram *latency_ns, size_t index) {
    return (double)histogram_quantile(latency_ns, quantiles[index].share) / 1e3;
}

void bench_report_text(const load *generator, const load_stats *stats, bool interrupted) {
    const histogram *latency_ns = &stats->latency_ns;
    printf("clients     %zu, depth %zu, %s\n", generator->client_count, generator->clients->depth,
           session_transport(&generator->clients->session));
    printf("replies     %" PRIu64 " in %.3f s, all equal%s\n", latency_ns->count, seconds(stats),
           interrupted ? "; interrupted" : "");
    if (latency_ns->count == 0)
        return;
    printf("throughput  %.1f a second\n", replies_per_second(stats));
    printf("latency     mean  %10.1f us\n", mean_us(latency_ns));
    for (size_t i = 0; i < QUANTILE_COUNT; i++)
        printf("            %-5s %10.1f us\n", quantiles[i].name, quantile_us(latency_ns, i));
}

void bench_report_json(const load *generator, const load_stats *stats, bool interrupted) {
    const histogram *latency_ns = &stats->latency_ns;
    printf("{\"clients\": %zu, \"depth\": %zu, \"transport\": \"%s\", \"interrupted\": %s, ",
           generator->client_count, generator->clients->depth,
           session_transport(&generator->clients->session), interrupted ? "true" : "false");
    printf("\"replies\": %" PRIu64 ", \"seconds\": %.6f, \"replies_per_second\": %.3f, \"latency_us\": ",
           latency_ns->count, seconds(stats), replies_per_second(stats));
    if (latency_ns->count == 0) {
        puts("null}");
        return;
    }
    printf("{\"mean\": %.3f", mean_us(latency_ns));
    for (size_t i = 0; i < QUANTILE_COUNT; i++)
        printf(", \"%s\": %.3f", quantiles[i].name, quantile_us(latency_ns, i));
    puts("}}");
}
