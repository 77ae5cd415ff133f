/* Foresees the next request of a steady caller, such as a detector that sends one for each frame. Waking two
 * sleeping threads in turn takes about as long as NMS itself, and polling all the while would cost two cores.
 */
#ifndef KILN_SERVER_SCHED_ARRIVAL_PREDICTOR_H
#define KILN_SERVER_SCHED_ARRIVAL_PREDICTOR_H

#include "proto/clock.h"

#define MAX_FORESEEN_PAUSE_NS UINT64_C(1000000000)

/* All zeros has seen nothing. */
typedef struct rhythm {
    uint64_t idle_since_ns; /* 0 while there is work */
    uint64_t pauses_ns[2];  /* the latest, and the one before */
} rhythm;

static inline void rhythm_note_arrival(rhythm *self, uint64_t now) {
    if (self->idle_since_ns == 0)
        return;
    self->pauses_ns[1] = self->pauses_ns[0];
    self->pauses_ns[0] = now > self->idle_since_ns ? now - self->idle_since_ns : 0;
    self->idle_since_ns = 0;
}

/* When to start polling for `window_ns` to meet the next request; NEVER if the pauses are not alike. */
static inline uint64_t rhythm_note_idle(rhythm *self, uint64_t now, uint64_t window_ns) {
    uint64_t shorter = self->pauses_ns[0] < self->pauses_ns[1] ? self->pauses_ns[0] : self->pauses_ns[1];
    uint64_t longer = self->pauses_ns[0] + self->pauses_ns[1] - shorter;
    self->idle_since_ns = now;
    if (longer - shorter >= window_ns || shorter <= window_ns / 2 || longer > MAX_FORESEEN_PAUSE_NS)
        return NEVER;
    return now + shorter - window_ns / 2;
}

#endif
