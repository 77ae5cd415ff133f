#ifndef KILN_PROTO_CLOCK_H
#define KILN_PROTO_CLOCK_H

#include <sched.h>
#include <stdbool.h>
#include <stdint.h>
#include <time.h>

#define NEVER UINT64_MAX

static inline uint64_t now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

/* One turn of a bounded spin; false once it is over. Yielding keeps it harmless where cores are few. */
static inline bool spin_until(uint64_t end_ns) {
    if (now_ns() >= end_ns)
        return false;
    sched_yield();
    return true;
}

#endif
