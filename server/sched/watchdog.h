/* The watchdog looks for hung workers, and feeds systemd's watchdog while there is none. For the loop's
 * thread. */
#ifndef KILN_SERVER_SCHED_WATCHDOG_H
#define KILN_SERVER_SCHED_WATCHDOG_H

#include "server/sched/worker_pools.h"

#include <uv.h>

typedef struct watchdog {
    /* The owner sets these before watchdog_start. */
    worker_pools *pools;
    const size_t *admitted;                            /* how many requests are queued or running */
    void (*on_hang)(void *context, const error *hang); /* called at each check that finds one */
    void *context;

    uv_timer_t timer;
    uint64_t period_ms;
    bool feeds_systemd; /* otherwise the timer runs only while there is work */
    size_t hung_workers;
    error hang; /* valid while there are hung workers */
} watchdog;

void watchdog_start(watchdog *self, uv_loop_t *loop);

/* Makes sure that the checks run. Call it whenever a request goes to a worker. */
void watchdog_arm(watchdog *self);

#endif
