/* What the typed calls that write to the caller's tensors share. Each sets its largest tensor last, so that
 * the request's buffer does not move once it is large. */
#ifndef KILN_CLIENT_API_TYPED_CALL_H
#define KILN_CLIENT_API_TYPED_CALL_H

#include "client/core/call.h"

kiln_status typed_call_begin(kiln_client *client, const char *method, kiln_call **call);

/* The layout of a tensor of floats with that rank. A failure is kept, like a setter's. */
layout typed_call_check_values(kiln_call *call, const char *name, const kiln_tensor *tensor, int rank);

/* The same, and sets it. */
layout typed_call_set_values(kiln_call *call, const char *name, const kiln_tensor *tensor, int rank);

/* Frees the call if a setter has failed. */
kiln_status typed_call_finish(kiln_call **call);

kiln_status typed_call_run_and_free(kiln_status made, kiln_call **call);

#endif
