/* A log-linear histogram of latencies in fixed memory, with percentiles good to 0.4%. */
#ifndef KILN_CLI_HISTOGRAM_H
#define KILN_CLI_HISTOGRAM_H

#include <stdint.h>

/* Each doubling is cut into 2^7 buckets. */
enum { HISTOGRAM_STEP_BITS = 7, HISTOGRAM_BUCKETS = (65 - HISTOGRAM_STEP_BITS) << HISTOGRAM_STEP_BITS };

/* An empty histogram is all zeros. */
typedef struct histogram {
    uint64_t count, sum, min, max;
    uint64_t buckets[HISTOGRAM_BUCKETS];
} histogram;

void histogram_add(histogram *samples, uint64_t value);
void histogram_merge(histogram *into, const histogram *from);

/* The quantile `share` of the samples, of which there must be one. It is exact at 0 and 1. */
uint64_t histogram_quantile(const histogram *samples, double share);

#endif
