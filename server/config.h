/* The daemon's settings, and its command line. */
#ifndef KILN_SERVER_CONFIG_H
#define KILN_SERVER_CONFIG_H

#include "kernels/common/cpu_level.h"
#include "proto/status.h"

#include <stdint.h>

typedef enum backend_choice { CHOOSE_AUTO, CHOOSE_CPU, CHOOSE_CUDA } backend_choice;

enum { MAX_BATCH = 256 };

typedef struct config {
    const char *socket_path; /* NULL for the default */
    backend_choice backend;
    cpu_level cpu_level;
    uint64_t threads;
    uint64_t streams;
    uint64_t max_batch;
    uint64_t spin_us;
    uint64_t drain_ms;
    uint64_t max_message_bytes;
} config;

typedef enum config_outcome { CONFIG_SERVE, CONFIG_DONE, CONFIG_REFUSED } config_outcome;

config config_defaults(void);

/* CONFIG_DONE after it has printed the help or the version. */
config_outcome config_parse(config *settings, int argc, char **argv, error *err);

#endif
