/* Plays systemd: holds a listening socket, and hands it to one real daemon after another. */
#ifndef KILN_TESTS_CLIENT_SUPERVISOR_H
#define KILN_TESTS_CLIENT_SUPERVISOR_H

#include "tests/client/harness.h"

#include <sys/types.h>

typedef struct supervisor {
    const char *program, *backend;
    socket_place place; /* its folder also takes the mock GPU's faults */
    int listener;
    pid_t process;
    int deaths;
    int last_status; /* from waitpid */
} supervisor;

supervisor supervisor_start(const char *program, const char *backend);
void supervisor_stop(supervisor *init);

/* If the daemon has ended, clears the fault `fail` and starts the next. Does not block. */
void supervisor_tend(supervisor *init);

/* Returns once the daemon stands still. SIGCONT wakes it. */
void supervisor_freeze(const supervisor *init);

void supervisor_inject(const supervisor *init, const char *fault);

#endif
