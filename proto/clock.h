/* The one clock. Moments and durations are nanoseconds of CLOCK_MONOTONIC. */
#ifndef KILN_PROTO_CLOCK_H
#define KILN_PROTO_CLOCK_H

#include <stdint.h>
#include <time.h>

#define MICROSECOND_NS INT64_C(1000)
#define MILLISECOND_NS INT64_C(1000000)
#define SECOND_NS INT64_C(1000000000)
#define NEVER UINT64_MAX

static inline uint64_t now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * SECOND_NS + (uint64_t)now.tv_nsec;
}

static inline double microseconds_since(uint64_t start_ns) {
    return (double)(now_ns() - start_ns) / MICROSECOND_NS;
}

/* The deadline of a negative time-out is NEVER. */
static inline uint64_t deadline_after(uint64_t start_ns, int32_t timeout_ms) {
    return timeout_ms < 0 ? NEVER : start_ns + (uint64_t)timeout_ms * MILLISECOND_NS;
}

static inline struct timespec timespec_of(uint64_t ns) {
    struct timespec converted = {(time_t)(ns / SECOND_NS), (long)(ns % SECOND_NS)};
    return converted;
}

#endif
