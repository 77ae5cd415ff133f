/* Runs the load generator's clients, each on a thread, and gathers what they measured. */
#ifndef KILN_CLI_LOAD_H
#define KILN_CLI_LOAD_H

#include "client/cli/load_client.h"

typedef struct load {
    load_client *clients;
    size_t client_count;
    exchange first; /* every other result has to equal this one's */
    int32_t timeout_ms;
} load;

#define LOAD_UNLIMITED INT64_MAX

/* A run submits requests until it reaches either limit. */
typedef struct load_phase {
    const char *name;
    int64_t duration_ns;
    int64_t requests;
} load_phase;

typedef struct load_stats {
    int64_t elapsed_ns;
    histogram latency_ns;
} load_stats;

/* Shows progress if standard error is a terminal. After SIGINT or SIGTERM the outcome is INTERRUPTED, the
 * stats are those so far, and the clients are fit only to be closed. */
outcome load_run(const load *generator, const load_phase *phase, load_stats *stats);

#endif
