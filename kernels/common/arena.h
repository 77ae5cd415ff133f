/* Divides a workspace into arrays. Without a base it only measures, so one function both sizes a workspace
 * and lays it out, and the two cannot disagree. */
#ifndef KILN_KERNELS_ARENA_H
#define KILN_KERNELS_ARENA_H

#include <stddef.h>
#include <stdint.h>

enum { ARENA_ALIGNMENT = 128 };

typedef struct arena {
    char *base;
    size_t used; /* sticks at SIZE_MAX on overflow, which no allocator grants */
} arena;

static inline void *arena_take(arena *from, size_t count, size_t size) {
    size_t start = from->used, bytes;
    if (__builtin_mul_overflow(count, size, &bytes) || bytes > SIZE_MAX / 4 || start > SIZE_MAX / 4)
        from->used = SIZE_MAX;
    else
        from->used += (bytes + ARENA_ALIGNMENT - 1) / ARENA_ALIGNMENT * ARENA_ALIGNMENT;
    return from->base ? from->base + start : NULL;
}

#define ARENA_TAKE(from, type, count) ((type *)arena_take(from, count, sizeof(type)))

#endif
