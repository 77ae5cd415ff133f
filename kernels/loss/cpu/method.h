/* A loss on the CPU is a list of stages that each item goes through. */
#ifndef KILN_LOSS_CPU_METHOD_H
#define KILN_LOSS_CPU_METHOD_H

#include "kernels/common/arena.h"
#include "kernels/loss/cpu/item.h"
#include "kernels/loss/loss.h"

enum { LOSS_CPU_MAX_STAGES = 15 };

typedef enum loss_split {
    LOSS_WHOLE,
    LOSS_BY_DIRECTION, /* always two parts: forward and backward */
    LOSS_BY_ROWS       /* any number, to the same result */
} loss_split;

/* A stage's parts may run at the same time. It may end early once the job is stopped, as the last stage. */
typedef struct loss_stage {
    void (*run)(void *work, loss_part part);
    loss_split split;
} loss_stage;

typedef struct loss_method {
    /* Makes room for the work on any one item: a structure whose first member is a loss_item. */
    void *(*lay_out)(arena *memory, const loss_problem *problem);
    loss_stage stages[LOSS_CPU_MAX_STAGES + 1]; /* up to the first without a `run` */
} loss_method;

/* Copies `work` into the arena, as the last thing that a `lay_out` does. */
static inline void *loss_place(arena *memory, const void *work, size_t size) {
    void *place = arena_take(memory, 1, size);
    return place ? memcpy(place, work, size) : NULL;
}

#endif
