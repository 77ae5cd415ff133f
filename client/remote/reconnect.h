/* Reconnects when the daemon goes away. This is the one place that decides which calls are sent again. */
#ifndef KILN_CLIENT_REMOTE_RECONNECT_H
#define KILN_CLIENT_REMOTE_RECONNECT_H

#include "client/remote/state.h"

/* Returns when the next try to connect is due, or NEVER unless calls wait for one. */
uint64_t reconnect_due_at(const remote_client *client);

/* Tries once to connect, without blocking. If that fails, calls that have waited long enough end. */
void reconnect_dial(remote_client *client);

/* Drops the connection. Its calls wait for the next one, or end. `cause` completes "the call failed: ". */
void reconnect_after_loss(remote_client *client, const char *cause);

/* Drops the connection after an error with the id 0, by which the daemon refuses the connection itself. */
void reconnect_after_rejection(remote_client *client, const error *refusal);

/* Drops the connection, and ends every call. */
void reconnect_fail_everything(remote_client *client, const error *outcome);

/* Handles `shutting_down`, `device` or `overloaded`. Returns true if the attempt will be sent again. */
bool reconnect_after_refusal(attempt *request, kiln_status refusal);

/* Whether the attempt may be what brings daemons down. It is then sent alone, so that it takes no other call
 * of this client with it, and is not blamed for another's fault. */
static inline bool reconnect_is_suspect(const attempt *request) {
    return request->met_device_failure || request->lost_connections > 1;
}

#endif
