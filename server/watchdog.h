/* Looks for workers that have hung, and feeds systemd's watchdog while there is none. For the loop's thread.
 */
#ifndef KILN_SERVER_WATCHDOG_H
#define KILN_SERVER_WATCHDOG_H

#include "server/net/connection.h"

typedef struct watch {
    uv_timer_t timer;
    uint64_t period_ms;
    bool feeds; /* without a watchdog, the timer runs only while there is work */
    size_t hung_workers;
    error trouble; /* while there are some */
} watch;

void watch_start(server *self);

/* A request has gone to a worker. */
void watch_work(server *self);

#endif
