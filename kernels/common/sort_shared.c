/* A sample sort (Frazer and McKellar, "Samplesort: A Sampling Approach to Minimal Storage Tree Sorting", JACM
 * 1970). It cuts the keys into buckets that fit a core's cache, and gives each to a thread. The benchmark row
 * `sweep-boxes-sparse` gains from it. */
#include "kernels/common/parallel.h"
#include "kernels/common/sort.h"

enum { MIN_TO_CUT = 8192, BUCKET_KEYS = 16384, MAX_BUCKETS = 64, MAX_PARTS = 16, SAMPLES_PER_BUCKET = 16 };

typedef struct sample_sort {
    uint64_t *keys, *spare;
    size_t count, parts, part_length, buckets;
    sort_function *sort;
    uint64_t splitters[MAX_BUCKETS]; /* the keys of a bucket are below its splitter */
    uint32_t places[MAX_PARTS][MAX_BUCKETS];
} sample_sort;

static inline size_t bucket_of(const uint64_t *splitters, size_t buckets, uint64_t key) {
    size_t bucket = 0;
    for (size_t step = buckets / 2; step > 0; step /= 2)
        bucket += step & -(size_t)(key < splitters[bucket + step]);
    return bucket;
}

static void count_part(void *context, size_t part, unsigned thread) {
    (void)thread;
    sample_sort *state = context;
    uint32_t sizes[MAX_BUCKETS] = {0};
    size_t end = parallel_chunk_end(part, state->part_length, state->count);
    for (size_t i = part * state->part_length; i < end; i++)
        sizes[bucket_of(state->splitters, state->buckets, state->keys[i])]++;
    memcpy(state->places[part], sizes, sizeof sizes);
}

static void move_part(void *context, size_t part, unsigned thread) {
    (void)thread;
    const sample_sort *state = context;
    uint32_t places[MAX_BUCKETS];
    memcpy(places, state->places[part], sizeof places);
    size_t end = parallel_chunk_end(part, state->part_length, state->count), buckets = state->buckets;
    for (size_t i = part * state->part_length; i < end; i++)
        state->spare[places[bucket_of(state->splitters, buckets, state->keys[i])]++] = state->keys[i];
}

static void sort_bucket(void *context, size_t bucket, unsigned thread) {
    (void)thread;
    const sample_sort *state = context;
    size_t start = state->places[0][bucket];
    size_t size = (bucket + 1 < state->buckets ? state->places[0][bucket + 1] : state->count) - start;
    state->sort(state->spare + start, state->keys + start, size);
    memcpy(state->keys + start, state->spare + start, size * sizeof *state->keys);
}

static void choose_splitters(sample_sort *state) {
    uint64_t sample[MAX_BUCKETS * SAMPLES_PER_BUCKET];
    size_t samples = state->buckets * SAMPLES_PER_BUCKET, step = state->count / samples;
    /* The samples are unevenly spaced, since detectors' outputs have periods. */
    for (size_t i = 0; i < samples; i++)
        sample[i] = state->keys[i * step + i * i * 31 % step];
    sort_all(sample, state->spare, samples);
    for (size_t bucket = 0; bucket < state->buckets; bucket++)
        state->splitters[bucket] = sample[bucket * SAMPLES_PER_BUCKET];
}

void sort_shared(sort_function *sort, uint64_t *keys, uint64_t *spare, size_t count,
                 const op_thread_pool *thread_pool) {
    size_t threads = LESSER(parallel_threads(thread_pool), count / (MIN_TO_CUT / 2));
    if (threads < 2 && count < (size_t)4 * BUCKET_KEYS) {
        sort(keys, spare, count);
        return;
    }
    sample_sort state = {.keys = keys, .spare = spare, .count = count, .sort = sort};
    state.parts = LESSER(threads, MAX_PARTS);
    state.part_length = divide_up(count, state.parts);
    state.buckets = LESSER(power_of_two_at_least(GREATER(2 * threads, count / BUCKET_KEYS)), MAX_BUCKETS);
    choose_splitters(&state);
    parallel_for(thread_pool, state.parts, count_part, &state);
    uint32_t start = 0;
    for (size_t bucket = 0; bucket < state.buckets; bucket++) {
        for (size_t part = 0; part < state.parts; part++) {
            uint32_t size = state.places[part][bucket];
            state.places[part][bucket] = start;
            start += size;
        }
    }
    parallel_for(thread_pool, state.parts, move_part, &state);
    parallel_for(thread_pool, state.buckets, sort_bucket, &state);
}
