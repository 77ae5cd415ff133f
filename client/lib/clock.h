/* Moments are nanoseconds of CLOCK_MONOTONIC. */
#ifndef KILN_CLIENT_CLOCK_H
#define KILN_CLIENT_CLOCK_H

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

static inline struct timespec clock_timespec(int64_t nanoseconds) {
    return (struct timespec){.tv_sec = nanoseconds / SECOND, .tv_nsec = nanoseconds % SECOND};
}

#endif
