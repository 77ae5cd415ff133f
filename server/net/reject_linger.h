/* Clients past the limit on connections. Each is told why, and then kept for a moment, since a proxy that
 * finds the socket closed as it writes throws the answer away. For the loop's thread. */
#ifndef KILN_SERVER_NET_REJECT_LINGER_H
#define KILN_SERVER_NET_REJECT_LINGER_H

#include "server/net/connection.h"

enum { DOORSTEP_ROOM = 16 };

typedef struct doorstep {
    uv_timer_t timer;
    int sockets[DOORSTEP_ROOM]; /* the oldest first */
    size_t count;
} doorstep;

void doorstep_init(doorstep *self, uv_loop_t *loop);

/* Takes the socket. */
void doorstep_turn_away(server *owner, int socket);

void doorstep_clear(doorstep *self);

#endif
