/* Stands in for regions on a connection that no descriptor crosses: inputs are sent inline, and outputs are
 * taken from the reply. The caller sees the results and the refusals that a shared region would give. */
#ifndef KILN_CLIENT_REMOTE_COPYING_H
#define KILN_CLIENT_REMOTE_COPYING_H

#include "client/remote/state.h"

/* Writes a stamped call's request with no mention of a region. */
bool copying_write_request(remote_call *call, writer *request, error *err);

/* Fills all of the call's outputs and destinations, or none. The reply then describes the outputs. */
bool copying_take_reply(const remote_call *call, reply *answer, error *err);

#endif
