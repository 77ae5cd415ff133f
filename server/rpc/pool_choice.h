/* Where a request runs. For the loop's thread. */
#ifndef KILN_SERVER_RPC_POOL_CHOICE_H
#define KILN_SERVER_RPC_POOL_CHOICE_H

#include "server/net/connection.h"
#include "server/sched/request.h"

/* Sets call->engine, or the job's error. */
bool engine_choose(server *self, request *call);

/* Tells the router how a request that has ended did. */
void engine_choice_review(server *self, const request *call);

bool runs_on_the_loop(const request *call);

/* Whether a worker need not be woken for it before the messages behind it have been read. */
bool waits_for_company(const request *call);

#endif
