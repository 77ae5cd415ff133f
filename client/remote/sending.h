/* Moves requests to the socket. Nothing here blocks. */
#ifndef KILN_CLIENT_REMOTE_SENDING_H
#define KILN_CLIENT_REMOTE_SENDING_H

#include "client/remote/state.h"

/* Connects if that is due, and writes what the socket takes. Returns true if anything moved. */
bool sending_proceed(remote_client *client);

/* Whether the call just queued may wait for the next few: the daemon has plenty to do, and the caller has
 * results to come back for. */
bool sending_may_defer(remote_client *client);

/* Sends the deferred calls once the caller has collected every finished one. */
void sending_flush_deferred(remote_client *client);

bool sending_has_work(const remote_client *client);

/* Returns when sending_proceed next has work that the socket does not announce, or NEVER. */
uint64_t sending_due_at(const remote_client *client);

/* Stops writing on this connection for good. Replies that are already on their way can still be read. */
void sending_stop(remote_client *client);

#endif
