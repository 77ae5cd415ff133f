#include "bench/floors/host_probes.h"
#include "proto/clock.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* These independent chains hide an instruction's latency, and still fit in the registers. */
enum { CHAINS = 12, ROUNDS = 100000, TRIALS = 20 };

/* The compiler cannot remove work that is called through these volatile pointers. */
static void *(*volatile const search)(const void *, int, size_t) = memchr;
static void *(*volatile const copy)(void *, const void *, size_t) = memcpy;
static volatile float unknown = 0.5F;

static double best_pass_us(size_t bytes, size_t passes, bool copies) {
    size_t all = copies ? 2 * bytes : bytes;
    char *memory = malloc(all);
    if (!memory)
        return -1;
    memset(memory, 1, all);
    double best_us = INFINITY;
    for (size_t pass = 0; pass < passes; pass++) {
        uint64_t start = now_ns();
        if (copies)
            copy(memory + bytes, memory, bytes);
        else
            search(memory, 0, bytes);
        best_us = fmin(best_us, microseconds_since(start));
    }
    free(memory);
    return best_us;
}

double probe_read_us(size_t bytes, size_t passes) {
    return best_pass_us(bytes, passes, false);
}

double probe_copy_us(size_t bytes, size_t passes) {
    return best_pass_us(bytes, passes, true);
}

/* Defines a function that gives the number of multiply-adds that it has done. */
#define MULTIPLY_ADDS(name, lanes)                                                              \
    static double name(void) {                                                                  \
        typedef float vector __attribute__((vector_size((lanes) * sizeof(float))));             \
        vector factor = (vector){0} + unknown, sums[CHAINS], total = {0};                       \
        for (int chain = 0; chain < CHAINS; chain++)                                            \
            sums[chain] = factor + (float)chain;                                                \
        for (int round = 0; round < ROUNDS; round++) {                                          \
            _Pragma("GCC unroll 12") for (int chain = 0; chain < CHAINS; chain++) sums[chain] = \
                sums[chain] * factor + factor;                                                  \
        }                                                                                       \
        for (int chain = 0; chain < CHAINS; chain++)                                            \
            total += sums[chain];                                                               \
        volatile vector used = total;                                                           \
        (void)used;                                                                             \
        return (double)ROUNDS * CHAINS * (lanes);                                               \
    }

MULTIPLY_ADDS(portable, 4)

#ifdef __x86_64__
__attribute__((target("avx2,fma"))) MULTIPLY_ADDS(avx2, 8) __attribute__((target("avx512f")))
MULTIPLY_ADDS(avx512, 16)
#endif

    double probe_multiply_adds_per_second(void) {
    double (*widest)(void) = portable;
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx512f"))
        widest = avx512;
    else if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        widest = avx2;
#endif
    double best = 0;
    for (int trial = 0; trial < TRIALS; trial++) {
        uint64_t start = now_ns();
        double done = widest();
        best = fmax(best, 1e6 * done / microseconds_since(start));
    }
    return best;
}
