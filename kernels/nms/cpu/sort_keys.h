/* The sorts of kernels/common/sort.h, in the exact order of a key_order. */
#ifndef KILN_NMS_CPU_SORT_KEYS_H
#define KILN_NMS_CPU_SORT_KEYS_H

#include "kernels/common/key_order.h"
#include "kernels/op.h"

/* Sorts at least the best `wanted` keys, as sort_best_first does. */
size_t nms_sort_best_keys(const key_order *order, uint64_t *keys, uint64_t *spare, size_t count,
                          size_t wanted);

/* `thread_pool` may be NULL. */
void nms_sort_keys(const key_order *order, uint64_t *keys, uint64_t *spare, size_t count,
                   const op_thread_pool *thread_pool);

#endif
