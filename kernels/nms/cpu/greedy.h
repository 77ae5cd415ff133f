/* The state of greedy NMS or Soft-NMS over one segment, which is one class of an image or all of it. */
#ifndef KILN_NMS_CPU_GREEDY_H
#define KILN_NMS_CPU_GREEDY_H

#include "kernels/nms/cpu/stages.h"

typedef struct nms_greedy {
    nms_cpu_image *work;
    nms_scratch *scratch;
    nms_class_count *class_counts;
    size_t class_slots; /* 0 where classes need no counting */
    uint64_t *keys, *spare;
    size_t count, next;
    uint32_t capacity; /* how many more the segment may keep */
    uint64_t *kept;    /* where the next one goes */
    nms_box *kept_list;
    size_t listed;
} nms_greedy;

/* Returns a class's slot in the hash table. A slot is free while its count is 0. */
static inline nms_class_count *class_count_of(const nms_greedy *state, uint32_t label) {
    for (size_t slot = nms_hash_of_label(label);; slot++) {
        nms_class_count *count = &state->class_counts[slot & (state->class_slots - 1)];
        if (count->kept == 0 || count->label == label)
            return count;
    }
}

static inline bool class_is_full(const nms_greedy *state, uint32_t label) {
    return state->class_slots && class_count_of(state, label)->kept >= state->work->image.max_per_class;
}

static inline void keep(nms_greedy *state, uint64_t key, uint32_t label) {
    *state->kept++ = key;
    state->capacity--;
    if (state->class_slots) {
        nms_class_count *count = class_count_of(state, label);
        *count = (nms_class_count){label, count->kept + 1};
    }
}

void nms_cpu_greedy(nms_greedy *state);
void nms_cpu_soft_nms(nms_greedy *segment);

/* Continues from state->next. The keys must be sorted. */
void nms_cpu_greedy_with_tree(nms_greedy *state);

/* Fills whole->work->kept. */
void nms_cpu_greedy_by_class(const nms_greedy *whole);

#endif
