/* The descriptor behind kiln_fd: an epoll set of the socket and a timer. */
#ifndef KILN_CLIENT_REMOTE_NOTIFIER_H
#define KILN_CLIENT_REMOTE_NOTIFIER_H

#include "proto/status.h"

#include <stdint.h>

typedef struct notifier {
    int epoll; /* -1 until it is asked for */
    int timer;
    uint32_t socket_events; /* 0 if no socket is in the set */
    uint64_t wake_at;
} notifier;

bool notifier_open(notifier *events, error *err);
void notifier_close(notifier *events);

/* Makes the set readable when the socket, which may be -1, is ready, and from the moment `wake_at` on.
 * It costs a system call only for what has changed. */
void notifier_watch(notifier *events, int connected, bool for_writing, uint64_t wake_at);

/* This must precede closing the socket: epoll keeps it for as long as a forked child has a copy. */
void notifier_forget_socket(notifier *events, int connected);

#endif
