/* A loss on the CPU is a list of stages that each item goes through. */
#ifndef KILN_LOSS_CPU_METHOD_H
#define KILN_LOSS_CPU_METHOD_H

#include "kernels/common/arena.h"
#include "kernels/loss/cpu/item.h"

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
    loss_kind kind;
    /* Makes room for the work on any one item: a structure whose first member is a loss_item. */
    void *(*lay_out)(arena *memory, const loss_problem *problem);
    const loss_stage *stages; /* ends with zeros */
} loss_method;

void loss_cpu_measure(op_batch *batch, const loss_method *method);
void loss_cpu_run(op_batch *batch, const loss_method *method);

/* Copies `work` into the arena, as the last thing that a `lay_out` does. */
static inline void *loss_place(arena *memory, const void *work, size_t size) {
    void *place = arena_take(memory, 1, size);
    return place ? memcpy(place, work, size) : NULL;
}

#endif
