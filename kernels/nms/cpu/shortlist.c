#include "kernels/nms/cpu/shortlist.h"

#include "kernels/common/portable.h"
#include "kernels/common/sort.h"

enum { SAMPLES = 64, LEAST_RANK = 12 };

void nms_shortlist_trim(nms_shortlist *list) {
    const uint64_t least = list->least;
    uint64_t *end = list->keys;
    for (const uint64_t *key = list->keys, *last = key + list->count; key < last; key++) {
        *end = *key;
        end += *key >= least;
    }
    list->count = (size_t)(end - list->keys);
}

/* Keys are unique, so each round drops at least the samples below its pivot. */
void nms_shortlist_thin(nms_shortlist *list) {
    while (list->count >= SAMPLES && nms_shortlist_is_long(list)) {
        uint64_t sample[SAMPLES], spare[SAMPLES];
        for (size_t i = 0; i < SAMPLES; i++)
            sample[i] = list->keys[i * list->count / SAMPLES];
        sort_all(sample, spare, SAMPLES);
        uint64_t pivot = sample[GREATER(list->wanted * SAMPLES / list->count, LEAST_RANK)];
        list->least = GREATER(list->least, pivot);
        nms_shortlist_trim(list);
    }
}
