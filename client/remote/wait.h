/* Submitting calls, waiting for them, and giving them up. */
#ifndef KILN_CLIENT_REMOTE_WAIT_H
#define KILN_CLIENT_REMOTE_WAIT_H

#include <kiln/kiln.h>

typedef bool (*wait_condition)(const void *subject);

/* Sends and receives until the condition holds. False once `deadline`, a moment of now_ns, has passed. */
bool wait_until(kiln_client *client, wait_condition holds, const void *subject, uint64_t deadline);

#endif
