/* A distribution sort on the range that the keys span, so ties in their high bits cost no passes. */
#include "kernels/common/sort.h"

#include "kernels/common/portable.h"

enum { SHORT_RUN = 20, MAX_BUCKET_BITS = 11 };
enum { SAMPLES = 256, FEW_OF_MANY = 12 };
enum { DIGIT_BITS = 8, DIGITS = 1 << DIGIT_BITS, HALF_DIGITS = 32 / DIGIT_BITS };

static void insertion_sort(uint64_t *keys, size_t count) {
    for (size_t next = 1; next < count; next++) {
        uint64_t key = keys[next];
        size_t place = next;
        for (; place > 0 && keys[place - 1] < key; place--)
            keys[place] = keys[place - 1];
        keys[place] = key;
    }
}

static int bit_length(uint64_t value) {
    return 64 - __builtin_clzll(value);
}

/* Sorts at least the first `wanted` keys, apart from the order within short runs, and returns how many. */
static size_t distribute(uint64_t *keys, uint64_t *spare, size_t count, size_t wanted) {
    uint64_t least = keys[0], greatest = keys[0];
    for (size_t i = 1; i < count; i++) {
        least = LESSER(least, keys[i]);
        greatest = GREATER(greatest, keys[i]);
    }
    if (least == greatest)
        return count;

    int bits = LESSER(bit_length(count), MAX_BUCKET_BITS);
    int shift = GREATER(bit_length(greatest - least) - bits, 0);
    size_t buckets = ((greatest - least) >> shift) + 1;
    uint32_t ends[1 << MAX_BUCKET_BITS], start = 0;
    memset(ends, 0, buckets * sizeof *ends);
    for (size_t i = 0; i < count; i++)
        ends[(greatest - keys[i]) >> shift]++;
    for (size_t bucket = 0; bucket < buckets; bucket++) {
        uint32_t size = ends[bucket];
        ends[bucket] = start;
        start += size;
    }
    for (size_t i = 0; i < count; i++)
        spare[ends[(greatest - keys[i]) >> shift]++] = keys[i];
    memcpy(keys, spare, count * sizeof *keys);

    size_t done = 0;
    for (size_t bucket = 0; bucket < buckets && done < wanted; bucket++) {
        size_t size = ends[bucket] - done;
        done += size > SHORT_RUN ? distribute(keys + done, spare, size, wanted - done) : size;
    }
    return done;
}

/* Brings somewhat more than `wanted` of the best keys to the front, and returns how many. */
static size_t bring_forward(uint64_t *keys, uint64_t *spare, size_t count, size_t wanted) {
    uint64_t sample[SAMPLES];
    for (size_t i = 0; i < SAMPLES; i++)
        sample[i] = keys[i * count / SAMPLES];
    size_t rank = 2 * wanted * SAMPLES / count + 4, front = 0;
    sort_all(sample, spare, SAMPLES);
    for (size_t i = 0; i < count; i++) {
        uint64_t key = keys[i];
        if (key >= sample[rank]) {
            keys[i] = keys[front];
            keys[front++] = key;
        }
    }
    return front;
}

size_t sort_best_first(uint64_t *keys, uint64_t *spare, size_t count, size_t wanted) {
    if (count / SAMPLES >= FEW_OF_MANY && wanted < count / FEW_OF_MANY) {
        size_t front = bring_forward(keys, spare, count, wanted);
        count = front >= wanted ? front : count;
    }
    size_t done = count > SHORT_RUN ? distribute(keys, spare, count, wanted) : count;
    insertion_sort(keys, done);
    return done;
}

void sort_all(uint64_t *keys, uint64_t *spare, size_t count) {
    sort_best_first(keys, spare, count, count);
}

static void radix_pass(const uint64_t *from, uint64_t *to, size_t count, int shift, uint32_t *places) {
    for (uint32_t digit = DIGITS, start = 0; digit-- > 0;) {
        uint32_t size = places[digit];
        places[digit] = start;
        start += size;
    }
    for (size_t i = 0; i < count; i++)
        to[places[from[i] >> shift & (DIGITS - 1)]++] = from[i];
}

void sort_by_high_half(uint64_t *keys, uint64_t *spare, size_t count) {
    uint32_t counts[HALF_DIGITS][DIGITS] = {0};
    for (size_t i = 0; i < count; i++)
        for (int digit = 0; digit < HALF_DIGITS; digit++)
            counts[digit][keys[i] >> (32 + digit * DIGIT_BITS) & (DIGITS - 1)]++;
    uint64_t *from = keys, *to = spare;
    for (int digit = 0; count > 1 && digit < HALF_DIGITS; digit++) {
        int shift = 32 + digit * DIGIT_BITS;
        if (counts[digit][from[0] >> shift & (DIGITS - 1)] == count)
            continue;
        radix_pass(from, to, count, shift, counts[digit]);
        to = from;
        from = from == keys ? spare : keys;
    }
    if (from != keys)
        memcpy(keys, from, count * sizeof *keys);
}
