/* Submits calls, waits for them and gives them up. These are entries of the transport table. */
#ifndef KILN_CLIENT_REMOTE_CALLS_H
#define KILN_CLIENT_REMOTE_CALLS_H

#include "client/remote/state.h"

kiln_status calls_submit(kiln_call *base);
kiln_status calls_run(kiln_call *base);
kiln_status calls_wait(kiln_call *base, int32_t timeout_ms);
kiln_call *calls_next(kiln_client *base, int32_t timeout_ms);
void calls_cancel(kiln_call *base);
void calls_free(kiln_call *base);
int calls_fd(kiln_client *base);

#endif
