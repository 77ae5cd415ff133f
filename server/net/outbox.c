#include "server/net/outbox.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/socket.h>

/* Short replies are joined, so that they cost their own bytes and no more. */
enum { JOIN_BELOW = 16 << 10, CHUNKS_PER_SEND = 32 };

typedef struct chunk {
    struct chunk *next;
    writer content;
    size_t sent;
} chunk;

static void drop_first(outbox *self) {
    chunk *first = self->first;
    self->first = first->next;
    if (!self->first)
        self->last = NULL;
    writer_free(&first->content);
    free(first);
}

void outbox_destroy(outbox *self) {
    while (self->first)
        drop_first(self);
    self->bytes = 0;
}

bool outbox_add(outbox *self, writer *reply) {
    bool joins = self->last && self->last->content.length + reply->length < JOIN_BELOW;
    chunk *target = reply->failed ? NULL : joins ? self->last : malloc(sizeof *target);
    size_t bytes = reply->length;
    if (target && joins) {
        write_raw(&target->content, reply->bytes, bytes);
    } else if (target) {
        *target = (chunk){.content = *reply};
        *(self->last ? &self->last->next : &self->first) = target;
        self->last = target;
        *reply = (writer){0};
    }
    writer_free(reply);
    bool kept = target && !target->content.failed;
    self->bytes += kept ? bytes : 0;
    return kept;
}

bool outbox_flush(outbox *self, int socket) {
    if (!self->first)
        return true;
    struct iovec parts[CHUNKS_PER_SEND];
    struct msghdr header = {.msg_iov = parts};
    for (chunk *next = self->first; next && header.msg_iovlen < CHUNKS_PER_SEND; next = next->next)
        parts[header.msg_iovlen++] =
            (struct iovec){next->content.bytes + next->sent, next->content.length - next->sent};
    ssize_t sent = sendmsg(socket, &header, MSG_NOSIGNAL);
    if (sent < 0)
        return errno == EAGAIN || errno == EINTR;

    self->bytes -= (size_t)sent;
    size_t done = self->first->sent + (size_t)sent;
    while (self->first && done >= self->first->content.length) {
        done -= self->first->content.length;
        drop_first(self);
    }
    if (self->first)
        self->first->sent = done;
    return true;
}
