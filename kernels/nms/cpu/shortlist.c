#include "kernels/nms/cpu/shortlist.h"

#include "kernels/nms/cpu/sort_keys.h"

enum { SAMPLES = 64, LEAST_RANK = 12 };

/* Inlined for each kind of key. */
PORTABLE void trim(nms_shortlist *list, const key_order order) {
    const uint64_t least = list->least;
    uint64_t *end = list->keys;
    for (const uint64_t *key = list->keys, *last = key + list->count; key < last; key++) {
        *end = *key;
        end += !key_is_greater(&order, least, *end);
    }
    list->count = (size_t)(end - list->keys);
}

void nms_shortlist_trim(nms_shortlist *list) {
    if (list->order.values)
        trim(list, list->order);
    else
        trim(list, (key_order){0});
}

/* Keys are unique, so each round drops at least the samples below its pivot. */
void nms_shortlist_thin(nms_shortlist *list) {
    while (list->count >= SAMPLES && nms_shortlist_is_long(list)) {
        uint64_t sample[SAMPLES], spare[SAMPLES];
        for (size_t i = 0; i < SAMPLES; i++)
            sample[i] = list->keys[i * list->count / SAMPLES];
        nms_sort_keys(&list->order, sample, spare, SAMPLES, NULL);
        nms_shortlist_raise(list, sample[GREATER(list->wanted * SAMPLES / list->count, LEAST_RANK)]);
        nms_shortlist_trim(list);
    }
}
