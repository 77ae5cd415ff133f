/* The clock of the timing loops. */
#ifndef KILN_BENCH_STOPWATCH_H
#define KILN_BENCH_STOPWATCH_H

#include <stdint.h>
#include <time.h>

static inline int64_t now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

static inline double microseconds_since(int64_t start_ns) {
    return (double)(now_ns() - start_ns) / 1000;
}

#endif
