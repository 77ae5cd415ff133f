/* One client. Everything here happens on the loop's thread.
 *
 * Handlers only change a connection's state and touch it; connection_settle then does what follows: reading
 * on, sending, closing, freeing. So no handler finds its connection gone, and replies leave together. */
#ifndef KILN_SERVER_NET_CONNECTION_H
#define KILN_SERVER_NET_CONNECTION_H

#include "server/net/inbox.h"
#include "server/net/outbox.h"
#include "server/sched/worker_pools.h"

#include <sys/queue.h>
#include <uv.h>

typedef struct server server;

typedef enum connection_phase {
    CONNECTION_OPEN,
    CONNECTION_FINISHING, /* reads no more, and closes once all is answered */
    CONNECTION_CLOSING,   /* its socket is unused, and stays open until nothing is in flight */
    CONNECTION_CLOSED     /* freed once nothing is in flight */
} connection_phase;

typedef struct connection {
    server *server;
    LIST_ENTRY(connection) in_server;
    LIST_ENTRY(connection) in_touched;
    bool touched, broken, input_ended;
    connection_phase phase;

    int socket;
    int process; /* the client's, for the log */
    uv_poll_t poll;
    int events;
    inbox in;
    outbox out;
    uint64_t moved_ns;           /* since when the daemon has been waiting for the client, if it is */
    size_t moved_bytes, handled; /* since then; the messages of its turn on the loop */
    size_t bytes_held;           /* as the server last counted them */
    double turns_us[ENGINE_SLOTS][TIER_COUNT];

    size_t in_flight, bytes_in_flight; /* replies owed, and the memory behind them */
    LIST_HEAD(, request) requests;
    LIST_HEAD(, cancellation) cancellations;
    LIST_HEAD(, mapping) mappings;
    size_t region_count, region_bytes; /* imports under way count too */
} connection;

/* Takes the socket, also when it fails. */
void connection_open(server *owner, int socket);

void connection_touch(connection *self);
void connection_settle(connection *self);

/* Gives the connection up without its replies. */
void connection_break(connection *self);

/* Empties the writer. */
void connection_reply(connection *self, writer *reply);
void connection_reply_empty(connection *self, uint64_t id);

/* `method` is as for the metrics. */
void connection_refuse(connection *self, uint64_t id, const char *method, const error *err);

#endif
