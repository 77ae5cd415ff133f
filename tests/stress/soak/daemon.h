/* The daemon under test, on a private socket, and what it holds. */
#ifndef KILN_TESTS_STRESS_SOAK_DAEMON_H
#define KILN_TESTS_STRESS_SOAK_DAEMON_H

#include <stdint.h>
#include <sys/types.h>

typedef enum gauge {
    CONNECTIONS,
    REGIONS,
    IN_FLIGHT,
    REGION_MAPPINGS,
    DESCRIPTORS,
    MAPPINGS,
    RSS_KIB,
    PINNED_KIB, /* a part of the RSS */
    DEVICE_KIB,
    DEVICE_PEAK_KIB,   /* the most that was in use at once */
    RESTED_DEVICE_KIB, /* once the pool has freed what it kept for that peak */
    GAUGE_COUNT
} gauge;

extern const char *const gauge_names[GAUGE_COUNT];

typedef struct holdings {
    int64_t of[GAUGE_COUNT];
    uint64_t requests, cuda_requests;
} holdings;

/* Like fork, but the child dies with this process. */
pid_t fork_dependent(void);

/* `command` ends with NULL. Returns once the daemon listens. */
void daemon_start(char **command);

void daemon_require_alive(void);

/* Waits for the daemon to be idle and to hold only these clients, each with its one region. Fails if it keeps
 * more. */
holdings daemon_settle(int64_t clients);

/* Waits out the default `idle-ms`, unless the daemon holds no GPU memory, and gives the KiB that it then
 * holds. */
int64_t daemon_rest(void);

/* Fails unless SIGTERM makes it exit with 0. */
void daemon_stop(void);

#endif
