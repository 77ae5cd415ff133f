/* The life of an operator's request on the loop's thread: admitted, perhaps stopped, and ended exactly once.
 */
#ifndef KILN_SERVER_RPC_ADMISSION_H
#define KILN_SERVER_RPC_ADMISSION_H

#include "server/rpc/dispatch.h"
#include "server/sched/request.h"

/* Validates, chooses the backend, and runs or queues the request. */
bool admission_admit(invocation *asked, const op *method, error *err);

/* Replies, releases what the request holds, and frees it. */
void admission_end(request *call);

bool method_cancel(invocation *asked, error *err);

/* `reason` is KILN_CANCELLED or KILN_SHUTTING_DOWN. */
void admission_stop_all(connection *owner, kiln_status reason);

#endif
