#include "proto/polling.h"

/* A yield that takes longer than this has let another thread run. */
#define MAX_UNCONTENDED_YIELD_NS (30 * MICROSECOND_NS)
#define MAX_TIME_SLICE_NS (4 * MILLISECOND_NS)
enum { PAUSE_PER_TIME_LOST = 64 };

/* GPU work is polled for several windows, and to its end if it is estimated to be short. */
enum { GPU_WINDOWS = 4, MAX_POLLED_GPU_US = 10000 };

/* The lead is long because timers fire late, and the last gap may have included a wake-up. */
polling polling_for_replies(uint64_t window_ns) {
    return (polling){.window_ns = window_ns, .lead_ns = window_ns * 2 / 3, .max_gap_ns = 20 * MILLISECOND_NS};
}

polling polling_for_requests(uint64_t window_ns) {
    return (polling){
        .window_ns = window_ns, .lead_ns = window_ns / 2, .max_gap_ns = SECOND_NS, .needs_two_gaps = true};
}

void polling_note_gap(polling *self, uint64_t gap_ns) {
    if (!self->needs_two_gaps && gap_ns <= self->lead_ns)
        return;
    self->gaps_ns[1] = self->needs_two_gaps ? self->gaps_ns[0] : gap_ns;
    self->gaps_ns[0] = gap_ns;
}

uint64_t polling_predict(const polling *self, uint64_t idle_since_ns) {
    uint64_t shorter = self->gaps_ns[0] < self->gaps_ns[1] ? self->gaps_ns[0] : self->gaps_ns[1];
    uint64_t longer = self->gaps_ns[0] + self->gaps_ns[1] - shorter;
    if (longer - shorter >= self->window_ns || shorter <= self->lead_ns || longer > self->max_gap_ns)
        return NEVER;
    return idle_since_ns + shorter - self->lead_ns;
}

uint64_t polling_next(const polling *self, uint64_t idle_since_ns, uint64_t now) {
    if (now < self->crowded_until_ns)
        return NEVER;
    if (now - idle_since_ns < self->window_ns)
        return now;
    uint64_t start = polling_predict(self, idle_since_ns);
    if (start > now)
        return start;
    return now - start < self->window_ns ? now : NEVER;
}

/* A thread that yields a contended core may not get it back for a time slice, whereas a sleeping thread is
 * woken at once, and on any idle core. */
void polling_note_yield(polling *self, uint64_t start_ns, uint64_t end_ns) {
    uint64_t lost = end_ns - start_ns < MAX_TIME_SLICE_NS ? end_ns - start_ns : MAX_TIME_SLICE_NS;
    if (lost > MAX_UNCONTENDED_YIELD_NS)
        self->crowded_until_ns = start_ns + lost * PAUSE_PER_TIME_LOST;
}

uint64_t polling_gpu_window_ns(uint64_t window_ns, double duration_us) {
    bool to_the_end = window_ns > 0 && duration_us < MAX_POLLED_GPU_US;
    return GPU_WINDOWS * window_ns + (to_the_end ? (uint64_t)(1.5e3 * duration_us) : 0);
}
