/* Has a result written to any memory of the caller's: by the daemon in a region, else from the reply. */
#ifndef KILN_CLIENT_CORE_DESTINATION_H
#define KILN_CLIENT_CORE_DESTINATION_H

#include "client/core/call.h"

/* `tensor` may be NULL, and must otherwise have the type and shape of `result`. `name` must outlive the call.
 * A failure is kept, like a setter's. */
void destination_add(kiln_call *call, const char *name, const kiln_tensor *tensor, const layout *result);

/* Copies to all of the call's destinations, or to none. */
bool destinations_fill(const kiln_call *call, const reply *answer, error *err);

#endif
