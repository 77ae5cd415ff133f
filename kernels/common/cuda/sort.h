/* Sorts many lists of unique, non-zero 64-bit keys on the GPU at once, greatest first.
 *
 * CUB does not fit here: it wants the counts on the host, and its segmented sorts give a long list one block.
 */
#ifndef KILN_KERNELS_CUDA_SORT_H
#define KILN_KERNELS_CUDA_SORT_H

#include "kernels/common/key_order.h"

enum { KEY_SORT_RUN = 1024, KEY_SORT_WAYS = 32 };

typedef struct key_list {
    uint64_t *keys;
    uint64_t *spare; /* as long as the keys; NULL for a list that is in order already */
    uint32_t count;
    key_order order;
} key_list;

/* Where the sort leaves its result. `keys` still holds every key, so a list may be sorted again. */
PORTABLE const uint64_t *key_list_sorted(const key_list *list) {
    bool in_spare = false;
    for (uint64_t run = KEY_SORT_RUN; list->spare && run < list->count; run *= KEY_SORT_WAYS)
        in_spare = !in_spare;
    return in_spare ? list->spare : list->keys;
}

EXTERN_C_BEGIN

/* `lists` and `skip` lie on the device. No list is longer than `longest`. Nothing is done if `skip` is given
 * and is not 0 by the time the sort starts. Either every list's order has float64 values, or none has. */
void key_lists_sort(const key_list *lists, uint32_t list_count, uint32_t longest, bool has_f64_values,
                    const uint32_t *skip, void *stream);

EXTERN_C_END

#endif
