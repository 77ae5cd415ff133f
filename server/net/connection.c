#include "server/net/connection.h"

#include "proto/clock.h"
#include "server/net/reply.h"
#include "server/observe/log.h"

#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

/* Fewer bytes do not count as progress, since a trickle could then hold memory for ever. */
enum { MIN_PROGRESS_BYTES = 256 << 10 };

void connection_mark_dirty(connection *self) {
    if (self->dirty)
        return;
    self->dirty = true;
    LIST_INSERT_HEAD(&self->set->dirty, self, in_dirty);
}

void connection_reset_stall(connection *self) {
    self->progress_ns = now_ns();
    self->progress_bytes = 0;
}

void connection_note_progress(connection *self, size_t bytes) {
    if ((self->progress_bytes += bytes) >= MIN_PROGRESS_BYTES)
        connection_reset_stall(self);
}

void connection_break(connection *self) {
    self->broken = true;
    connection_mark_dirty(self);
}

void connection_reply(connection *self, writer *reply) {
    if (self->out.bytes == 0)
        connection_reset_stall(self);
    if (self->phase >= CONNECTION_CLOSING)
        writer_free(reply);
    else if (!outbox_add(&self->out, reply))
        self->broken = true;
    connection_mark_dirty(self);
}

void connection_reply_empty(connection *self, uint64_t id) {
    writer reply = {0};
    reply_begin_result(&reply, id, 0);
    connection_reply(self, &reply);
}

void connection_refuse(connection *self, uint64_t id, const char *method, const error *err) {
    writer reply = {0};
    reply_error(&reply, id, err);
    self->set->errors++;
    metrics_count_error(self->set->metrics, method, err->code);
    log_line(LOG_LEVEL_DEBUG, "process %d, request %" PRIu64 ": %s: %s", self->process, id,
             status_name(err->code), err->message);
    connection_reply(self, &reply);
}

void connection_open(connection_set *set, int socket) {
    connection *self = calloc(1, sizeof *self);
    if (!self || uv_poll_init(set->loop, &self->poll, socket) != 0) {
        free(self);
        close(socket);
        return;
    }
    /* A usual reply should fit in one send. The kernel lowers this to its own limit. */
    int buffer_bytes = 2 << 20;
    setsockopt(socket, SOL_SOCKET, SO_SNDBUF, &buffer_bytes, sizeof buffer_bytes);
    struct ucred peer = {0};
    getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer});
    self->process = peer.pid;
    self->set = set;
    self->socket = socket;
    self->poll.data = self;
    LIST_INSERT_HEAD(&set->all, self, in_all);
    set->open_count++;
    connection_mark_dirty(self);
}
