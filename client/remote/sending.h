/* Moves requests to the socket. Nothing here blocks. */
#ifndef KILN_CLIENT_REMOTE_SENDING_H
#define KILN_CLIENT_REMOTE_SENDING_H

#include "client/core/client.h"

/* Connects if that is due, and writes what the socket takes. True if anything moved. */
bool sending_proceed(kiln_client *client);

/* Whether the call just queued may wait for the next few: the daemon has plenty to do, and the caller has
 * results to come back for. */
bool sending_can_wait(kiln_client *client);

/* After a finished call has been handed out: sends those that waited, if it was the last. */
void sending_stop_waiting(kiln_client *client);

bool sending_has_work(const kiln_client *client);

/* When sending_proceed next has work that the socket does not announce; NEVER if it has none. */
uint64_t sending_due_at(const kiln_client *client);

/* For good, on this connection. Replies that are already on their way can still be read. */
void sending_stop(kiln_client *client);

#endif
