#include "proto/message_buffer.h"

#include <stdlib.h>
#include <string.h>

void message_buffer_compact(message_buffer *self) {
    if (self->start == 0)
        return;
    self->received.length -= self->start;
    memmove(self->received.bytes, self->received.bytes + self->start, self->received.length);
    self->start = 0;
}

frame_state message_buffer_scan(message_buffer *self, size_t max_bytes, error *err) {
    size_t held = message_buffer_held(self);
    return held ? frame_scan(&self->scanner, self->received.bytes + self->start, held, max_bytes, err)
                : FRAME_INCOMPLETE;
}

uint64_t message_buffer_peek_id(const message_buffer *self) {
    size_t held = message_buffer_held(self);
    return held ? frame_peek_id(self->received.bytes + self->start, held) : 0;
}

raw_message message_buffer_take(message_buffer *self, bool is_large) {
    raw_message taken = {self->received.bytes, self->received.bytes + self->start, self->scanner.length};
    self->start += taken.length;
    self->scanner = (frame_scanner){0};
    size_t rest = message_buffer_held(self), capacity = rest > USUAL_BUFFER_BYTES ? rest : USUAL_BUFFER_BYTES;
    char *fresh = is_large ? malloc(capacity) : NULL;
    if (fresh) {
        memcpy(fresh, taken.bytes + taken.length, rest);
        *self = (message_buffer){.received = {.bytes = fresh, .length = rest, .capacity = capacity}};
    } else {
        taken.owner = malloc(taken.length);
        taken.bytes = taken.owner ? memcpy(taken.owner, taken.bytes, taken.length) : NULL;
    }
    return taken;
}
