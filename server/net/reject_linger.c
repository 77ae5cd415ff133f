#include "server/net/reject_linger.h"

#include "server/net/reply.h"
#include "server/observe/log.h"
#include "server/server.h"

#include <inttypes.h>
#include <string.h>
#include <unistd.h>

enum { KEPT_MS = 100 };

void doorstep_init(doorstep *self, uv_loop_t *loop) {
    uv_timer_init(loop, &self->timer);
    self->timer.data = self;
}

void doorstep_clear(doorstep *self) {
    while (self->count > 0)
        close(self->sockets[--self->count]);
}

static void on_time(uv_timer_t *timer) {
    doorstep_clear(timer->data);
}

static void keep(doorstep *self, int socket) {
    if (self->count == DOORSTEP_ROOM) {
        close(self->sockets[0]);
        memmove(self->sockets, self->sockets + 1, --self->count * sizeof *self->sockets);
    }
    self->sockets[self->count++] = socket;
    uv_timer_start(&self->timer, on_time, KEPT_MS, 0);
}

void doorstep_turn_away(server *owner, int socket) {
    error full;
    error_set(&full, KILN_OVERLOADED,
              "this would be connection number %zu and the limit, max_connections, is %" PRIu64,
              owner->connection_count + 1, owner->settings.max_connections);
    if (owner->connections_refused++ == 0)
        log_line(LOG_LEVEL_WARNING, "refusing a client: %s", full.message);
    writer reply = {0};
    reply_error(&reply, 0, &full);
    if (!reply.failed)
        send(socket, reply.bytes, reply.length, MSG_NOSIGNAL);
    writer_free(&reply);
    shutdown(socket, SHUT_WR);
    keep(&owner->turned_away, socket);
}
