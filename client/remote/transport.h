/* The socket. Nothing here raises SIGPIPE, and only the transport_await functions block. */
#ifndef KILN_CLIENT_REMOTE_TRANSPORT_H
#define KILN_CLIENT_REMOTE_TRANSPORT_H

#include "proto/address.h"

#include <stdint.h>
#include <sys/uio.h>

typedef enum dial_result {
    DIAL_CONNECTED,
    DIAL_ABSENT,  /* a daemon may yet come */
    DIAL_BUSY,    /* a daemon is there, and its backlog is full */
    DIAL_REFUSED, /* waiting is unlikely to help */
} dial_result;

dial_result transport_dial(const address *daemon, int *connected, error *err);

/* The pause before the next try, given the last one, which is 0 at first. */
uint64_t transport_next_pause(uint64_t nanoseconds);

/* As sendmsg. `descriptor`, unless it is -1, travels with the first byte. */
ssize_t transport_send(int connected, struct iovec *parts, size_t part_count, int descriptor);

/* Sends no more, and discards what arrives until the peer has closed the connection. */
void transport_await_end(int connected);

/* A killed daemon's socket closes before the driver stops its kernels, which it has done once the process is
 * gone. The wait is bounded, since a daemon that lives on can close a connection too. A `pid` of 0 is not
 * waited for. */
void transport_await_exit(int64_t pid);

#endif
