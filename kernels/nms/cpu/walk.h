/* The state of a walk over one segment, greedy or soft. */
#ifndef KILN_NMS_CPU_WALK_H
#define KILN_NMS_CPU_WALK_H

#include "kernels/nms/cpu/stages.h"

typedef struct walk {
    nms_cpu_image *work;
    nms_scratch *scratch;
    nms_class_count *class_counts;
    size_t class_slots; /* 0 where classes need no counting */
    uint64_t *keys, *spare;
    size_t count, next;
    uint32_t room;  /* how many more the segment may keep */
    uint64_t *kept; /* where the next one goes */
    nms_box *kept_list;
    size_t listed;
} walk;

/* The slot of a class; a free one has kept nothing. */
static inline nms_class_count *class_count_of(const walk *state, uint32_t label) {
    for (size_t slot = nms_hash_of_label(label);; slot++) {
        nms_class_count *count = &state->class_counts[slot & (state->class_slots - 1)];
        if (count->kept == 0 || count->label == label)
            return count;
    }
}

static inline bool class_is_full(const walk *state, uint32_t label) {
    return state->class_slots && class_count_of(state, label)->kept >= state->work->image.max_per_class;
}

static inline void keep(walk *state, uint64_t key, uint32_t label) {
    *state->kept++ = key;
    state->room--;
    if (state->class_slots) {
        nms_class_count *count = class_count_of(state, label);
        *count = (nms_class_count){label, count->kept + 1};
    }
}

void nms_cpu_walk(walk *state);
void nms_cpu_soften(walk *segment);

/* From state->next on, where the keys are sorted. */
void nms_cpu_walk_with_tree(walk *state);

/* Fills whole->work->kept. */
void nms_cpu_walk_by_class(const walk *whole);

#endif
