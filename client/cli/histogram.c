#include "client/cli/histogram.h"

#include "kernels/common/portable.h"

#include <math.h>

enum { STEPS = 1 << HISTOGRAM_STEP_BITS };

static uint64_t bucket_of(uint64_t value) {
    uint64_t shift = (uint64_t)(63 - HISTOGRAM_STEP_BITS - __builtin_clzll(value | STEPS));
    return shift * STEPS + (value >> shift);
}

static uint64_t middle_of(uint64_t bucket) {
    uint64_t shift = bucket < STEPS ? 0 : bucket / STEPS - 1;
    return ((bucket - shift * STEPS) << shift) + (UINT64_C(1) << shift) / 2;
}

static void add_totals(histogram *samples, uint64_t count, uint64_t sum, uint64_t min, uint64_t max) {
    samples->min = samples->count == 0 ? min : LESSER(samples->min, min);
    samples->max = GREATER(samples->max, max);
    samples->count += count;
    samples->sum += sum;
}

void histogram_add(histogram *samples, uint64_t value) {
    add_totals(samples, 1, value, value, value);
    samples->buckets[bucket_of(value)]++;
}

void histogram_merge(histogram *into, const histogram *from) {
    if (from->count == 0)
        return;
    add_totals(into, from->count, from->sum, from->min, from->max);
    for (int bucket = 0; bucket < HISTOGRAM_BUCKETS; bucket++)
        into->buckets[bucket] += from->buckets[bucket];
}

uint64_t histogram_quantile(const histogram *samples, double share) {
    uint64_t rank = (uint64_t)ceil(share * (double)samples->count), bucket = 0;
    if (rank <= 1)
        return samples->min;
    if (rank >= samples->count)
        return samples->max;
    for (uint64_t seen = samples->buckets[0]; seen < rank;)
        seen += samples->buckets[++bucket];
    uint64_t middle = middle_of(bucket);
    return middle < samples->min ? samples->min : LESSER(middle, samples->max);
}
