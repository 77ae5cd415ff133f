#include "server/heap.h"

#include <malloc.h>

enum { MAPPED_FROM_BYTES = 16 << 20, KEPT_BYTES = 32 << 20 };

void heap_init(heap *self, uv_loop_t *loop, uint64_t idle_ms) {
    *self = (heap){.idle_ms = idle_ms};
    uv_timer_init(loop, &self->timer);
    self->timer.data = self;
    /* By default malloc maps each large message and reply afresh, and the page faults cost more than the
     * copy. */
    mallopt(M_MMAP_THRESHOLD, MAPPED_FROM_BYTES);
    mallopt(M_TRIM_THRESHOLD, KEPT_BYTES);
}

/* malloc by itself shrinks the heap only from its end, so one live allocation there keeps all the rest. */
static void trim(uv_timer_t *timer) {
    malloc_trim(KEPT_BYTES);
    ((heap *)timer->data)->peak_bytes = 0;
}

void heap_note_use(heap *self, uint64_t bytes) {
    if (bytes > self->peak_bytes)
        self->peak_bytes = bytes;
    if (self->peak_bytes - bytes <= KEPT_BYTES)
        uv_timer_stop(&self->timer);
    else if (!uv_is_active((uv_handle_t *)&self->timer))
        uv_timer_start(&self->timer, trim, self->idle_ms, 0);
}
