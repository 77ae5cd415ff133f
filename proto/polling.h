/* Decides when a waiting thread polls and when it sleeps.
 *
 * Waking a sleeping thread can take longer than a small request, and polling all the time costs a core. So a
 * thread polls for one window after its last work, sleeps, and polls for one more window around the moment at
 * which earlier idle gaps predict the next event. It yields between polls, in case cores are few. */
#ifndef KILN_PROTO_POLLING_H
#define KILN_PROTO_POLLING_H

#include "proto/clock.h"

#include <sched.h>
#include <stdbool.h>

typedef struct polling {
    uint64_t window_ns;        /* how long the thread polls at a stretch; 0 turns polling off */
    uint64_t lead_ns;          /* how long before a predicted event the second window opens */
    uint64_t max_gap_ns;       /* longer gaps predict nothing */
    bool needs_two_gaps;       /* a prediction needs two alike gaps in a row, and not just one long gap */
    uint64_t gaps_ns[2];       /* the latest gap, and the one before */
    uint64_t crowded_until_ns; /* other threads want the core, so this one does not poll before then */
} polling;

/* A client expects a reply to take as long as the last slow one did. */
polling polling_for_replies(uint64_t window_ns);

/* The daemon expects a request only from a steady caller, such as a detector that sends one for each frame.
 */
polling polling_for_requests(uint64_t window_ns);

/* Records how long the thread was idle before an event came. */
void polling_note_gap(polling *self, uint64_t gap_ns);

/* Returns when the second window opens for a thread that has been idle since that moment, or NEVER. */
uint64_t polling_predict(const polling *self, uint64_t idle_since_ns);

/* Returns when that thread next polls, in either window: `now`, a later moment, or NEVER. */
uint64_t polling_next(const polling *self, uint64_t idle_since_ns, uint64_t now);

/* Records a sched_yield between two polls. A slow one suspends polling for a while. */
void polling_note_yield(polling *self, uint64_t start_ns, uint64_t end_ns);

/* Returns how long to poll for the end of GPU work that is estimated to take `duration_us`. */
uint64_t polling_gpu_window_ns(uint64_t window_ns, double duration_us);

/* Yields and returns true until `end_ns`, as the condition of a polling loop. */
static inline bool spin_until(uint64_t end_ns) {
    if (now_ns() >= end_ns)
        return false;
    sched_yield();
    return true;
}

#endif
