/* The method `health`, which sends a small request through every engine. For the loop's thread. */
#ifndef KILN_SERVER_RPC_HEALTH_H
#define KILN_SERVER_RPC_HEALTH_H

#include "server/rpc/dispatch.h"
#include "server/sched/request.h"

bool method_health(invocation *asked, error *err);

/* For a completed request that `is_probe`. */
void health_end_probe(server *self, request *call);

/* Answers the checks that are waiting, perhaps for a worker that never comes back. */
void health_fail_all(server *self, const error *trouble);

#endif
