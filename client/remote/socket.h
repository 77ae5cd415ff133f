/* The system calls on the socket. None raises SIGPIPE, and only the socket_await functions block. */
#ifndef KILN_CLIENT_REMOTE_SOCKET_H
#define KILN_CLIENT_REMOTE_SOCKET_H

#include "proto/address.h"
#include "proto/message_buffer.h"

#include <stdint.h>
#include <sys/uio.h>

typedef enum dial_result {
    DIAL_CONNECTED,
    DIAL_ABSENT,  /* a daemon may yet come */
    DIAL_BUSY,    /* a daemon is there, and its backlog is full */
    DIAL_REFUSED, /* waiting is unlikely to help */
} dial_result;

dial_result socket_dial(const address *daemon, int *connected, error *err);

/* Returns the pause before the next try, given the last one, which is 0 at first. */
uint64_t socket_next_pause(uint64_t nanoseconds);

/* Sends as sendmsg does. `descriptor`, unless it is -1, travels with the first byte. */
ssize_t socket_send(int connected, struct iovec *parts, size_t part_count, int descriptor);

typedef enum receive_result {
    RECEIVE_GOT_BYTES,
    RECEIVE_IDLE,
    RECEIVE_CLOSED,
    RECEIVE_NO_MEMORY
} receive_result;

/* Calls recv once. */
receive_result socket_receive(int connected, message_buffer *in);

/* Sends no more, and discards what arrives until the peer has closed the connection. */
void socket_await_end(int connected);

/* Waits for the daemon's process to go, since the driver stops a killed daemon's kernels only after its
 * socket has closed. The wait is bounded, since a daemon that lives on can close a connection too. A `pid` of
 * 0 is not waited for. */
void socket_await_exit(int64_t pid);

#endif
