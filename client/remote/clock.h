/* Moments are nanoseconds of CLOCK_MONOTONIC. */
#ifndef KILN_CLIENT_REMOTE_CLOCK_H
#define KILN_CLIENT_REMOTE_CLOCK_H

#include <stdint.h>
#include <time.h>

#define MICROSECOND INT64_C(1000)
#define MILLISECOND INT64_C(1000000)
#define SECOND INT64_C(1000000000)
#define NEVER INT64_MAX

static inline int64_t clock_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * SECOND + now.tv_nsec;
}

/* A negative time-out never ends. */
static inline int64_t clock_after(int64_t start, int32_t timeout_ms) {
    return timeout_ms < 0 ? NEVER : start + timeout_ms * MILLISECOND;
}

/* A length of time below `limit`, which differs among clients: the low bits of the moment are the dice. */
static inline int64_t clock_jitter(int64_t now, int64_t limit) {
    return (int64_t)(((uint64_t)now * UINT64_C(0x9e3779b97f4a7c15) >> 32) % (uint64_t)limit);
}

static inline struct timespec clock_timespec(int64_t nanoseconds) {
    return (struct timespec){.tv_sec = nanoseconds / SECOND, .tv_nsec = nanoseconds % SECOND};
}

#endif
