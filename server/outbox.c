#include "server/outbox.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/socket.h>

/* Short replies are joined, so that they cost their own bytes and no more. */
enum { JOIN_BELOW = 16 << 10, PARCELS_PER_SEND = 32 };

typedef struct parcel {
    struct parcel *next;
    writer content;
    size_t sent;
} parcel;

static void drop_first(outbox *self) {
    parcel *first = self->first;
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
    bool kept = false;
    if (!reply->failed && self->last && self->last->content.length + reply->length < JOIN_BELOW) {
        write_raw(&self->last->content, reply->bytes, reply->length);
        kept = !self->last->content.failed;
        self->bytes += kept ? reply->length : 0;
    } else if (!reply->failed) {
        parcel *added = malloc(sizeof *added);
        if (added) {
            *added = (parcel){.content = *reply};
            *(self->last ? &self->last->next : &self->first) = added;
            self->last = added;
            self->bytes += reply->length;
            *reply = (writer){0};
            kept = true;
        }
    }
    writer_free(reply);
    return kept;
}

bool outbox_flush(outbox *self, int socket) {
    struct iovec parts[PARCELS_PER_SEND];
    struct msghdr header = {.msg_iov = parts};
    for (parcel *next = self->first; next && header.msg_iovlen < PARCELS_PER_SEND; next = next->next)
        parts[header.msg_iovlen++] =
            (struct iovec){next->content.bytes + next->sent, next->content.length - next->sent};
    if (header.msg_iovlen == 0)
        return true;
    ssize_t sent = sendmsg(socket, &header, MSG_NOSIGNAL);
    if (sent < 0)
        return errno == EAGAIN || errno == EINTR;

    self->bytes -= (size_t)sent;
    for (size_t part = 0, left = (size_t)sent; left > 0; left -= parts[part++].iov_len) {
        if (left < parts[part].iov_len) {
            self->first->sent += left;
            break;
        }
        drop_first(self);
    }
    return true;
}
