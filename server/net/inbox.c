#include "server/net/inbox.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

enum { USUAL_CAPACITY = 64 << 10 };

void inbox_destroy(inbox *self) {
    while (self->passed_count > 0)
        close(inbox_take_descriptor(self));
    free(self->bytes);
    *self = (inbox){0};
}

size_t inbox_extra_bytes(const inbox *self) {
    return self->capacity > USUAL_CAPACITY ? self->capacity - USUAL_CAPACITY : 0;
}

/* The buffer grows with the bytes that have come, never with the size that a message claims. */
static size_t next_capacity(const inbox *self) {
    size_t held = self->end - self->start, wanted = self->scanner.length > held ? self->scanner.length : held;
    return held < self->capacity ? self->capacity : (wanted < 4 * held ? wanted : 4 * held) + USUAL_CAPACITY;
}

size_t inbox_growth(const inbox *self) {
    return self->capacity > 0 ? next_capacity(self) - self->capacity : 0;
}

static bool make_space(inbox *self) {
    if (self->start > 0) {
        memmove(self->bytes, self->bytes + self->start, self->end - self->start);
        self->end -= self->start;
        self->start = 0;
    }
    if (self->end < self->capacity)
        return true;
    size_t capacity = next_capacity(self);
    char *bytes = realloc(self->bytes, capacity);
    if (!bytes)
        return false;
    self->bytes = bytes;
    self->capacity = capacity;
    return true;
}

static void keep_descriptors(inbox *self, struct msghdr *header) {
    self->lost_descriptors |= (header->msg_flags & MSG_CTRUNC) != 0;
    for (struct cmsghdr *part = CMSG_FIRSTHDR(header); part; part = CMSG_NXTHDR(header, part)) {
        if (part->cmsg_level != SOL_SOCKET || part->cmsg_type != SCM_RIGHTS)
            continue;
        for (size_t offset = 0; offset < part->cmsg_len - CMSG_LEN(0); offset += sizeof(int)) {
            passed_descriptor passed = {.stream_end = self->stream_start + self->end - self->start};
            memcpy(&passed.descriptor, CMSG_DATA(part) + offset, sizeof(int));
            if (self->passed_count < INBOX_DESCRIPTORS) {
                self->passed[self->passed_count++] = passed;
            } else {
                close(passed.descriptor);
                self->lost_descriptors = true;
            }
        }
    }
}

inbox_event inbox_receive(inbox *self, int socket) {
    if (!make_space(self))
        return INBOX_NO_MEMORY;
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(INBOX_DESCRIPTORS * sizeof(int))];
    struct iovec space = {self->bytes + self->end, self->capacity - self->end};
    struct msghdr header = {
        .msg_iov = &space, .msg_iovlen = 1, .msg_control = control, .msg_controllen = sizeof control};
    ssize_t received = recvmsg(socket, &header, MSG_CMSG_CLOEXEC);
    if (received < 0 && (errno == EAGAIN || errno == EINTR))
        return INBOX_NOTHING;
    if (received <= 0)
        return INBOX_END;
    self->end += (size_t)received;
    keep_descriptors(self, &header);
    return self->end == self->capacity ? INBOX_FILLED : INBOX_RECEIVED;
}

frame_state inbox_scan(inbox *self, size_t max_bytes, error *err) {
    if (inbox_is_empty(self))
        return FRAME_INCOMPLETE;
    return frame_scan(&self->scanner, self->bytes + self->start, self->end - self->start, max_bytes, err);
}

uint64_t inbox_peek_id(const inbox *self) {
    return inbox_is_empty(self) ? 0 : frame_peek_id(self->bytes + self->start, self->end - self->start);
}

/* A large message takes the buffer with it, so that the loop copies only what follows. */
static void hand_over_buffer(inbox *self, message *taken) {
    size_t rest = self->end - self->start, capacity = rest > USUAL_CAPACITY ? rest : USUAL_CAPACITY;
    char *fresh = malloc(capacity);
    if (!fresh)
        return;
    memcpy(fresh, self->bytes + self->start, rest);
    taken->owner = self->bytes;
    self->bytes = fresh;
    self->start = 0;
    self->end = rest;
    self->capacity = capacity;
}

message inbox_take(inbox *self) {
    message taken = {.bytes = self->bytes + self->start, .length = self->scanner.length};
    self->start += taken.length;
    self->stream_start += taken.length;
    self->scanner = (frame_scanner){0};
    if (self->capacity > USUAL_CAPACITY) {
        hand_over_buffer(self, &taken);
    } else {
        taken.owner = malloc(taken.length);
        taken.bytes = taken.owner ? memcpy(taken.owner, taken.bytes, taken.length) : NULL;
    }
    return taken;
}

int inbox_take_descriptor(inbox *self) {
    if (self->passed_count == 0)
        return -1;
    int oldest = self->passed[0].descriptor;
    memmove(self->passed, self->passed + 1, --self->passed_count * sizeof *self->passed);
    return oldest;
}

bool inbox_has_surplus(const inbox *self) {
    return self->lost_descriptors ||
           (self->passed_count > 0 && self->passed[0].stream_end <= self->stream_start);
}
