/* Makes calls, sets their parameters and runs them, through their client's transport. */
#ifndef KILN_CLIENT_CORE_CALL_H
#define KILN_CLIENT_CORE_CALL_H

#include "client/core/transport.h"

/* Has the result `name` written to `tensor`, which may be NULL and may lie in any memory. The tensor must
 * have the type and shape of `result`, and `name` must outlive the call. It fails as a setter does. */
void call_set_destination(kiln_call *call, const char *name, const kiln_tensor *tensor, const layout *result);

#endif
