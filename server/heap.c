#include "server/heap.h"

#include <malloc.h>

enum { MAPPED_FROM_BYTES = 16 << 20, KEPT_BYTES = 32 << 20 };

/* Without these, malloc maps each large message and reply afresh, and the page faults cost more than the
 * copy. */
void heap_configure(void) {
    mallopt(M_MMAP_THRESHOLD, MAPPED_FROM_BYTES);
    mallopt(M_TRIM_THRESHOLD, KEPT_BYTES);
}

/* malloc by itself shrinks the heap only from its end, so one live allocation there keeps all the rest. */
static void trim(uv_timer_t *timer) {
    (void)timer;
    if (mallinfo2().fordblks > KEPT_BYTES)
        malloc_trim(KEPT_BYTES);
}

void heap_note_work(uv_timer_t *timer, uint64_t delay_ms) {
    if (!uv_is_active((uv_handle_t *)timer))
        uv_timer_start(timer, trim, delay_ms, 0);
}
