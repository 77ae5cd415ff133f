/* Memory that a client shares with the daemon. */
#ifndef KILN_ENGINE_REGION_H
#define KILN_ENGINE_REGION_H

#include "engine/memory_pool.h"

typedef struct region {
    uint64_t id;
    char *base;
    size_t size;
    bool writable;
    device *home; /* whose memory it is; NULL for the host's */

    /* Pinned piece by piece, as requests for the GPU first touch it. */
    pthread_mutex_t pin_lock;
    memory_pool *pinned_for;
    bool *piece_is_pinned;
    bool refuses_pinning;
} region;

bool region_check(int descriptor, size_t size, error *err);

/* After region_check. The descriptor stays the caller's. */
bool region_open(region *shared, int descriptor, size_t size, error *err);

/* Like region_close, not for the loop's thread. */
bool region_import(region *shared, device *home, const uint8_t *handle, error *err);

/* May take long, and calls the device: not for the loop's thread. */
void region_close(region *shared);

/* Whether the pool's device can now reach these bytes in place. Safe across threads. */
bool region_pin(region *shared, memory_pool *pool, size_t offset, size_t bytes);

/* How many of the bytes from `offset` on lie in one piece. A device cannot copy across the edge of a pinned
 * one. */
size_t region_piece_length(size_t offset, size_t bytes);

#endif
