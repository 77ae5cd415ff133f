/* An outbox holds the replies that a connection has yet to send. */
#ifndef KILN_SERVER_NET_OUTBOX_H
#define KILN_SERVER_NET_OUTBOX_H

#include "proto/writer.h"

/* All zeros is empty. */
typedef struct outbox {
    struct chunk *first, *last;
    size_t bytes;
} outbox;

void outbox_destroy(outbox *self);

/* Queues a reply and empties the writer. False if the reply is lost for want of memory. */
bool outbox_add(outbox *self, writer *reply);

/* Sends what the socket takes. False if the peer has gone. */
bool outbox_flush(outbox *self, int socket);

#endif
