/* Sorts 64-bit keys on the CPU, greatest first. */
#ifndef KILN_KERNELS_SORT_H
#define KILN_KERNELS_SORT_H

#include "kernels/op.h"

/* Puts at least the first `wanted` keys in their final places, and returns how many it did. The others follow
 * in no order, ready for another call. `spare` has room for `count` keys, and `count` is below 2^32. Stopping
 * early is a fast path. The benchmark row `sweep-score-best-class` gains from it. */
size_t sort_best_first(uint64_t *keys, uint64_t *spare, size_t count, size_t wanted);

void sort_all(uint64_t *keys, uint64_t *spare, size_t count);

/* A stable radix sort by the high 32 bits alone. Its time does not depend on how the keys are spread, and it
 * has no branch to mispredict. */
void sort_by_high_half(uint64_t *keys, uint64_t *spare, size_t count);

typedef void sort_function(uint64_t *keys, uint64_t *spare, size_t count);

/* Runs sort_all or sort_by_high_half on several threads. It is not stable. `thread_pool` may be NULL. */
void sort_shared(sort_function *sort, uint64_t *keys, uint64_t *spare, size_t count,
                 const op_thread_pool *thread_pool);

#endif
