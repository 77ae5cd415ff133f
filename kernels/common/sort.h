/* Sorts 64-bit keys on the CPU, greatest first. */
#ifndef KILN_KERNELS_SORT_H
#define KILN_KERNELS_SORT_H

#include <stddef.h>
#include <stdint.h>

/* Puts at least the first `wanted` keys in their final places, and returns how many it did. The others follow
 * in no order, ready for another call. `spare` has room for `count` keys, and `count` is below 2^32. */
size_t sort_best_first(uint64_t *keys, uint64_t *spare, size_t count, size_t wanted);

#endif
