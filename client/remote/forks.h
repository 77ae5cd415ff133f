/* Counts forks, and detects forked children that still share this process's mappings. */
#ifndef KILN_CLIENT_REMOTE_FORKS_H
#define KILN_CLIENT_REMOTE_FORKS_H

#include "proto/status.h"

/* Starts the two counts below. Returns false without memory. */
bool forks_start_counting(void);

/* The depth differs between a process and its forked child. */
unsigned forks_depth(void);

/* The count changes whenever this process forks. */
unsigned forks_made(void);

/* A mapping that forked children inherit, and lose when they exit or exec. */
typedef struct fork_probe {
    int memfd; /* -1 while it is closed */
    void *page;
} fork_probe;

bool fork_probe_open(fork_probe *probe, error *err);
void fork_probe_close(fork_probe *probe);

/* Whether a process that was forked since the probe opened may still have this one's mappings. */
bool fork_probe_finds_child(fork_probe *probe);

#endif
