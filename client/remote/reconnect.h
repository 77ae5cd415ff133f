/* What happens when the daemon goes away: the one place that decides which calls are sent again. */
#ifndef KILN_CLIENT_REMOTE_RECONNECT_H
#define KILN_CLIENT_REMOTE_RECONNECT_H

#include "client/core/client.h"

/* When the next try to connect is due; NEVER unless calls wait for one. */
uint64_t reconnect_due_at(const kiln_client *client);

/* One try, which does not block. If it fails, calls that have waited long enough end. */
void reconnect_dial(kiln_client *client);

/* Drops the connection. Its calls wait for the next one, or end. `cause` completes "the call failed: ". */
void reconnect_after_loss(kiln_client *client, const char *cause);

/* The same, for an error with the id 0: the daemon objects to the connection itself. */
void reconnect_after_dismissal(kiln_client *client, const error *objection);

/* Drops the connection, and ends every call. */
void reconnect_fail_everything(kiln_client *client, const error *outcome);

/* For a reply of `shutting_down`, `device` or `overloaded`. True if the flight now waits to be sent again. */
bool reconnect_after_refusal(flight *request, kiln_status refusal);

/* Whether it may be what brings daemons down. It then travels alone, so that it takes no other call of this
 * client with it, and is not blamed for another's fault. */
static inline bool reconnect_suspects(const flight *request) {
    return request->met_device_failure || request->losses > 1;
}

#endif
