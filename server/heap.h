/* Keeps freed messages and replies for the next requests, and gives the system what a burst left behind. */
#ifndef KILN_SERVER_HEAP_H
#define KILN_SERVER_HEAP_H

#include <stdint.h>
#include <uv.h>

typedef struct heap {
    uv_timer_t timer;
    uint64_t idle_ms, peak_bytes; /* the peak is that since the last trim */
} heap;

void heap_init(heap *self, uv_loop_t *loop, uint64_t idle_ms);

/* Takes the bytes of all messages and replies. The heap is trimmed once they have stayed far below their peak
 * for `idle_ms`. */
void heap_note_use(heap *self, uint64_t bytes);

#endif
