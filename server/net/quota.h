/* The quota limits the memory that the messages of all clients hold together. For the loop's thread. */
#ifndef KILN_SERVER_NET_QUOTA_H
#define KILN_SERVER_NET_QUOTA_H

#include "server/net/connection.h"

/* Any connection may hold this much, whatever the others do, so that they cannot lock it out. */
enum { BYTES_ALWAYS_GRANTED = 64 << 10 };

/* Brings the set's count of a connection's memory up to date. */
void quota_account(connection *client);

/* Says whether the connection may hold so many more bytes, and evicts stalled connections to that end. */
bool quota_grant(connection *client, size_t bytes, error *err);

#endif
