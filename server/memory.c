#include "server/memory.h"

#include <stdlib.h>

enum { SMALLEST_BLOCK = 256 << 10, HARMLESS_WASTE = 4 << 20 };

void memory_pool_init(memory_pool *pool, device *owner) {
    *pool = (memory_pool){.device = owner};
    pthread_mutex_init(&pool->lock, NULL);
}

void memory_pool_destroy(memory_pool *pool) {
    memory_trim(pool, 0);
    pthread_mutex_destroy(&pool->lock);
}

static bool reserve(memory_pool *pool, memory_kind kind, size_t bytes, size_t limit) {
    size_t held = atomic_load(&pool->held[kind]);
    while (held <= limit && bytes <= limit - held)
        if (atomic_compare_exchange_weak(&pool->held[kind], &held, held + bytes))
            return true;
    return false;
}

static void unreserve(memory_pool *pool, memory_kind kind, size_t bytes) {
    atomic_fetch_sub(&pool->held[kind], bytes);
}

bool memory_reserve_pin(memory_pool *pool, size_t bytes) {
    return reserve(pool, MEMORY_PINNED, bytes, pool->device->budget[MEMORY_PINNED] / 2);
}

void memory_unreserve_pin(memory_pool *pool, size_t bytes) {
    unreserve(pool, MEMORY_PINNED, bytes);
}

/* Few sizes, so that batches which differ a little share blocks; finer ones where waste would matter. */
static size_t size_class(size_t bytes) {
    size_t power = SMALLEST_BLOCK;
    while (power < bytes)
        power *= 2;
    size_t step = power <= (size_t)64 << 20 ? power : power / 8;
    return bytes ? (bytes + step - 1) / step * step : power;
}

static memory_block *take_idle(memory_pool *pool, memory_kind kind, size_t bytes) {
    pthread_mutex_lock(&pool->lock);
    memory_block **link = &pool->idle;
    while (*link && ((*link)->kind != kind || (*link)->bytes < bytes))
        link = &(*link)->next;
    memory_block *block = *link && (*link)->bytes / 4 <= bytes + HARMLESS_WASTE ? *link : NULL;
    if (block)
        *link = block->next;
    pthread_mutex_unlock(&pool->lock);
    return block;
}

static memory_block *allocate(memory_pool *pool, memory_kind kind, size_t bytes) {
    if (!reserve(pool, kind, bytes, pool->device->budget[kind]))
        return NULL;
    memory_block *block = malloc(sizeof *block);
    void *data = block ? pool->device->table->allocate(pool->device, kind, bytes) : NULL;
    if (!data) {
        free(block);
        unreserve(pool, kind, bytes);
        return NULL;
    }
    *block = (memory_block){.data = data, .bytes = bytes, .kind = kind};
    atomic_fetch_add(&pool->allocations, 1);
    return block;
}

static void note_use(memory_pool *pool, size_t bytes) {
    size_t in_use = atomic_fetch_add(&pool->in_use, bytes) + bytes, most = atomic_load(&pool->most_in_use);
    while (most < in_use && !atomic_compare_exchange_weak(&pool->most_in_use, &most, in_use))
        continue;
}

memory_block *memory_take(memory_pool *pool, memory_kind kind, size_t bytes, error *err) {
    size_t budget = pool->device->budget[kind];
    const char *what = pool->device->backend == BACKEND_CPU ? "host"
                       : kind == MEMORY_DEVICE              ? "GPU"
                                                            : "pinned";
    if (bytes > budget) {
        error_set(err, KILN_TOO_LARGE, "the request needs %zu bytes of %s memory and the limit is %zu", bytes,
                  what, budget);
        return NULL;
    }
    memory_block *block = take_idle(pool, kind, bytes);
    if (!block)
        block = allocate(pool, kind, size_class(bytes));
    if (!block) {
        memory_trim(pool, 0);
        block = allocate(pool, kind, bytes);
    }
    if (!block)
        error_set(err, KILN_OUT_OF_MEMORY, "%zu bytes of %s memory could not be allocated", bytes, what);
    else if (kind == MEMORY_DEVICE)
        note_use(pool, block->bytes);
    return block;
}

void memory_give_back(memory_pool *pool, memory_block *block) {
    if (!block)
        return;
    if (block->kind == MEMORY_DEVICE)
        atomic_fetch_sub(&pool->in_use, block->bytes);
    pthread_mutex_lock(&pool->lock);
    memory_block **link = &pool->idle;
    while (*link && (*link)->bytes < block->bytes)
        link = &(*link)->next;
    block->next = *link;
    *link = block;
    pthread_mutex_unlock(&pool->lock);
}

void memory_trim(memory_pool *pool, size_t keep_bytes) {
    pthread_mutex_lock(&pool->lock);
    memory_block **link = &pool->idle;
    for (size_t kept = 0; *link && kept + (*link)->bytes <= keep_bytes; link = &(*link)->next)
        kept += (*link)->bytes;
    memory_block *surplus = *link;
    *link = NULL;
    pthread_mutex_unlock(&pool->lock);

    while (surplus) {
        memory_block *block = surplus;
        surplus = block->next;
        pool->device->table->release(pool->device, block->kind, block->data);
        unreserve(pool, block->kind, block->bytes);
        atomic_fetch_add(&pool->frees, 1);
        free(block);
    }
}
