/* Moves requests to the socket and replies to their calls. Nothing here blocks. */
#ifndef KILN_CLIENT_DISPATCH_H
#define KILN_CLIENT_DISPATCH_H

#include "client/lib/client.h"

/* Connects if that is due, and writes what the socket takes. True if anything moved. */
bool dispatch_send(kiln_client *client);

/* Reads once, and hands out the replies. True if anything moved. */
bool dispatch_receive(kiln_client *client);

bool dispatch_wants_to_write(const kiln_client *client);

/* When dispatch_send next has work that the socket does not announce; NEVER if it has none. */
int64_t dispatch_due_at(const kiln_client *client);

/* The last step of a public function: brings the event descriptor up to date. */
void dispatch_notify(kiln_client *client);

/* dispatch_send and dispatch_notify, for the functions that must also work after a close or a fork. */
void dispatch_flush(kiln_client *client);

#endif
