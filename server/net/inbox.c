#include "server/net/inbox.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

void inbox_destroy(inbox *self) {
    while (self->passed_count > 0)
        close(inbox_take_descriptor(self));
    writer_free(&self->buffer.received);
    *self = (inbox){0};
}

size_t inbox_extra_bytes(const inbox *self) {
    size_t capacity = self->buffer.received.capacity;
    return capacity > USUAL_BUFFER_BYTES ? capacity - USUAL_BUFFER_BYTES : 0;
}

/* The buffer grows with the bytes that have come, never with the size that a message claims. */
static size_t next_capacity(const message_buffer *buffer) {
    size_t held = message_buffer_held(buffer), capacity = buffer->received.capacity;
    size_t wanted = buffer->scanner.length > held ? buffer->scanner.length : held;
    return held < capacity ? capacity : (wanted < 4 * held ? wanted : 4 * held) + USUAL_BUFFER_BYTES;
}

size_t inbox_growth(const inbox *self) {
    size_t capacity = self->buffer.received.capacity;
    return capacity > 0 ? next_capacity(&self->buffer) - capacity : 0;
}

static bool make_space(message_buffer *buffer) {
    writer *received = &buffer->received;
    message_buffer_compact(buffer);
    if (received->length < received->capacity)
        return true;
    size_t capacity = next_capacity(buffer);
    char *bytes = realloc(received->bytes, capacity);
    if (bytes)
        *received = (writer){.bytes = bytes, .length = received->length, .capacity = capacity};
    return bytes != NULL;
}

static void keep_descriptors(inbox *self, struct msghdr *header) {
    self->lost_descriptors |= (header->msg_flags & MSG_CTRUNC) != 0;
    for (struct cmsghdr *part = CMSG_FIRSTHDR(header); part; part = CMSG_NXTHDR(header, part)) {
        if (part->cmsg_level != SOL_SOCKET || part->cmsg_type != SCM_RIGHTS)
            continue;
        for (size_t offset = 0; offset < part->cmsg_len - CMSG_LEN(0); offset += sizeof(int)) {
            passed_descriptor passed = {.stream_end =
                                            self->stream_start + message_buffer_held(&self->buffer)};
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
    writer *filled = &self->buffer.received;
    if (!make_space(&self->buffer))
        return INBOX_NO_MEMORY;
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(INBOX_DESCRIPTORS * sizeof(int))];
    struct iovec space = {filled->bytes + filled->length, filled->capacity - filled->length};
    struct msghdr header = {
        .msg_iov = &space, .msg_iovlen = 1, .msg_control = control, .msg_controllen = sizeof control};
    ssize_t received = recvmsg(socket, &header, MSG_CMSG_CLOEXEC);
    if (received < 0 && (errno == EAGAIN || errno == EINTR))
        return INBOX_NOTHING;
    if (received <= 0)
        return INBOX_END;
    filled->length += (size_t)received;
    keep_descriptors(self, &header);
    return filled->length == filled->capacity ? INBOX_FILLED : INBOX_RECEIVED;
}

raw_message inbox_take(inbox *self) {
    self->stream_start += self->buffer.scanner.length;
    return message_buffer_take(&self->buffer, inbox_extra_bytes(self) > 0);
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
