/* A device's memory, pooled so that steady traffic allocates nothing, and counted. Safe across threads. */
#ifndef KILN_SERVER_MEMORY_H
#define KILN_SERVER_MEMORY_H

#include "server/device.h"

#include <pthread.h>

typedef struct memory_block {
    struct memory_block *next;
    void *data;
    size_t bytes;
    memory_kind kind;
} memory_block;

typedef struct memory_pool {
    device *device;
    pthread_mutex_t lock;
    memory_block *idle;                    /* smallest first */
    atomic_size_t held[MEMORY_KIND_COUNT]; /* in use or idle; pinned regions count too */
    atomic_size_t in_use, most_in_use;     /* of the device's own memory */
    atomic_size_t last_workspace;          /* what the latest batch asked for */
    atomic_uint_least64_t allocations, frees;
} memory_pool;

void memory_pool_init(memory_pool *pool, device *owner);

/* Every block has been given back by now. */
void memory_pool_destroy(memory_pool *pool);

memory_block *memory_take(memory_pool *pool, memory_kind kind, size_t bytes, error *err);

/* Takes NULL too. */
void memory_give_back(memory_pool *pool, memory_block *block);

/* Frees idle blocks, but for the smallest ones up to `keep_bytes` in all. */
void memory_trim(memory_pool *pool, size_t keep_bytes);

/* Counts a region's pinned bytes against the budget. Regions get only half of it, since they can be copied
 * instead, and the pool cannot do without. */
bool memory_reserve_pin(memory_pool *pool, size_t bytes);
void memory_unreserve_pin(memory_pool *pool, size_t bytes);

#endif
