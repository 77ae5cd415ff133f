/* A distribution sort on the range that the keys span, so ties in their high bits cost no passes. */
#include "kernels/common/sort.h"

#include "kernels/common/portable.h"

enum { SHORT_RUN = 20, MAX_BUCKET_BITS = 11 };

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

/* Leaves the keys that it returns the count of in order but for short runs. */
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

size_t sort_best_first(uint64_t *keys, uint64_t *spare, size_t count, size_t wanted) {
    size_t done = count > SHORT_RUN ? distribute(keys, spare, count, wanted) : count;
    insertion_sort(keys, done);
    return done;
}
