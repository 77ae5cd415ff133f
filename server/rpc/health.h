/* The method `health` sends a small request, a probe, through every open worker pool. For the loop's thread.
 */
#ifndef KILN_SERVER_RPC_HEALTH_H
#define KILN_SERVER_RPC_HEALTH_H

#include "server/rpc/admission.h"

typedef struct health {
    admission *admission;
    LIST_HEAD(, health_check) unanswered;
} health;

method_handler method_health;

/* Ends a completed request that `is_health_probe`. */
void health_end_probe(health *self, request *req);

/* Fails the unanswered checks, whose worker may never come back. It is a watchdog's `on_hang`. */
void health_fail_all(void *module, const error *hang);

#endif
