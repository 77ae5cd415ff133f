/* The limits that all clients share, and those on one request's work. For the loop's thread. */
#ifndef KILN_SERVER_NET_QUOTA_H
#define KILN_SERVER_NET_QUOTA_H

#include "server/net/connection.h"
#include "server/sched/request.h"

/* What any connection may hold, whatever the others do, so that they cannot lock it out. */
enum { BYTES_ALWAYS_GRANTED = 64 << 10 };

/* Brings the server's count of a connection's memory up to date. */
void quota_account(connection *client);

/* Whether the connection may hold so many more bytes. Closes stalled connections to make room. */
bool quota_find_room(connection *client, size_t bytes, error *err);

bool quota_admit_one_more(const server *self, error *err);

/* For a request whose engine has been chosen. On failure it sets the job's error. */
bool quota_admit_work(const server *self, request *call);

#endif
