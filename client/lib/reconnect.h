/* What happens when the daemon goes away: the one place that decides which calls are sent again. */
#ifndef KILN_CLIENT_RECONNECT_H
#define KILN_CLIENT_RECONNECT_H

#include "client/lib/client.h"

/* When the next try to connect is due; NEVER unless calls wait for one. */
int64_t reconnect_due_at(const kiln_client *client);

/* One try, which does not block. If it fails, calls that have waited long enough end. */
void reconnect_dial(kiln_client *client);

/* Drops the connection. Its calls wait for the next one, or end. `cause` completes "the call failed: ". */
void reconnect_after_loss(kiln_client *client, const char *cause);

/* Drops the connection, and ends every call. */
void reconnect_fail_everything(kiln_client *client, const error *outcome);

/* For a reply of `shutting_down` or `device`. True if the flight now waits for the next connection. */
bool reconnect_after_refusal(flight *request, kiln_status refusal);

#endif
