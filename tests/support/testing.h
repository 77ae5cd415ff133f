/* cmocka with the headers that it needs, and seeded random numbers. */
#ifndef KILN_TESTS_TESTING_H
#define KILN_TESTS_TESTING_H

#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#define COUNT_OF(array) (sizeof(array) / sizeof(array)[0])
#define TEST(name) static void name(__attribute__((unused)) void **state)

enum { EXIT_SKIPPED = 77 };

/* Zeroed, and never NULL. */
static inline void *test_memory(size_t count, size_t size) {
    void *memory = calloc(count + 1, size);
    if (!memory)
        abort();
    return memory;
}

static inline void assert_contains(const char *text, const char *part) {
    if (!strstr(text, part))
        fail_msg("\"%s\" lacks \"%s\"", text, part);
}

/* SplitMix64. */
static inline uint64_t random_bits(uint64_t *seed) {
    uint64_t bits = *seed += UINT64_C(0x9e3779b97f4a7c15);
    bits = (bits ^ bits >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    bits = (bits ^ bits >> 27) * UINT64_C(0x94d049bb133111eb);
    return bits ^ bits >> 31;
}

static inline int64_t random_below(uint64_t *seed, int64_t end) {
    return end > 0 ? (int64_t)(random_bits(seed) % (uint64_t)end) : 0;
}

static inline bool one_in(uint64_t *seed, int64_t odds) {
    return random_below(seed, odds) == 0;
}

static inline float random_unit(uint64_t *seed) {
    return (float)(random_bits(seed) >> 40) * 0x1p-24F;
}

#define RANDOM_PICK(seed, array) ((array)[random_below(seed, (int64_t)COUNT_OF(array))])

#endif
