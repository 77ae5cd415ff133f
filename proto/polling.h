/* Decides when a waiting thread polls and when it sleeps.
 *
 * Waking a sleeping thread can take longer than a small request, and polling all the time costs a core. So a
 * thread polls for up to one window after its last work, and then sleeps. It yields between polls, in case
 * cores are few. */
#ifndef KILN_PROTO_POLLING_H
#define KILN_PROTO_POLLING_H

#include "proto/clock.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>

/* A client polls for its replies. The benchmark row `small` gains from it. */
typedef struct polling {
    uint64_t window_ns;        /* how long the thread polls at a stretch; 0 turns polling off */
    uint64_t long_wait_ns;     /* how long the last slow reply took */
    uint64_t crowded_until_ns; /* other threads want the core, so this one does not poll before then */
} polling;

/* Returns when a client that has been idle since that moment next polls: `now`, a later moment, or NEVER. It
 * polls for a second window where the last long wait ended, as it does in the benchmark row `ssd`. */
uint64_t polling_next(const polling *self, uint64_t idle_since_ns, uint64_t now);

void polling_note_wait(polling *self, uint64_t wait_ns);

/* Records a sched_yield between two polls. A slow one suspends polling for a while. */
void polling_note_yield(polling *self, uint64_t start_ns, uint64_t end_ns);

/* A spell is work whose gaps are all shorter than the window. The daemon polls after work for an eighth of
 * the spell so far, up to the window. So calls that follow each other closely get the whole window, and
 * sparse ones, for which polling would be in vain, pay little. */
typedef struct busy_spell {
    uint64_t start_ns, end_ns;
} busy_spell;

static inline void polling_note_work(busy_spell *self, uint64_t window_ns, uint64_t start_ns,
                                     uint64_t end_ns) {
    *self = (busy_spell){start_ns > self->end_ns + window_ns ? start_ns : self->start_ns, end_ns};
}

static inline uint64_t polling_end(const busy_spell *self, uint64_t window_ns) {
    uint64_t earned_ns = (self->end_ns - self->start_ns) / 8;
    return self->end_ns + (earned_ns < window_ns ? earned_ns : window_ns);
}

static inline bool polling_is_busy(const busy_spell *self, uint64_t window_ns) {
    return self->end_ns - self->start_ns > window_ns;
}

/* The daemon polls for one window around the next request of a steady caller whose tensors are on the GPU,
 * such as a detector that sends one for each frame. That triples its CPU time, but the caller's GPU is idle
 * while it waits. The benchmark row `live-b1-p1` gains from it. */
typedef struct arrival_predictor {
    uint64_t gaps_ns[2]; /* how long the daemon was idle before the latest request, and before the previous */
} arrival_predictor;

static inline void polling_note_gap(arrival_predictor *self, uint64_t gap_ns) {
    *self = (arrival_predictor){{gap_ns, self->gaps_ns[0]}};
}

/* Returns when that window opens, or NEVER unless the last two gaps were alike. */
uint64_t polling_predict(const arrival_predictor *self, uint64_t window_ns, uint64_t idle_since_ns);

/* Returns how long to poll for the end of GPU work that is estimated to take `duration_us`. */
uint64_t polling_gpu_window_ns(uint64_t window_ns, double duration_us);

/* Yields and returns true until `end_ns`, as the condition of a polling loop. */
static inline bool spin_until(uint64_t end_ns) {
    if (now_ns() >= end_ns)
        return false;
    sched_yield();
    return true;
}

/* Releases a held lock until the counter changes or `end_ns` has come. */
static inline void poll_unlocked(pthread_mutex_t *lock, atomic_uint *counter, uint64_t end_ns) {
    unsigned seen = atomic_load(counter);
    pthread_mutex_unlock(lock);
    while (atomic_load(counter) == seen && spin_until(end_ns))
        continue;
    pthread_mutex_lock(lock);
}

#endif
