#include "proto/polling.h"

/* A yield that takes longer than this has let another thread run. */
#define MAX_UNCONTENDED_YIELD_NS (30 * MICROSECOND_NS)
#define MAX_TIME_SLICE_NS (4 * MILLISECOND_NS)
enum { PAUSE_PER_TIME_LOST = 64 };

/* GPU work is polled for several windows, and to its end if it is estimated to be short. */
enum { GPU_WINDOWS = 4, MAX_POLLED_GPU_US = 10000 };

/* Past this, the end of a wait is hard to predict, and a wake-up counts for little. */
#define MAX_PREDICTED_WAIT_NS (20 * MILLISECOND_NS)

/* The second window opens this early, because timers fire late. */
static uint64_t lead_ns(const polling *self) {
    return self->window_ns * 2 / 3;
}

uint64_t polling_next(const polling *self, uint64_t idle_since_ns, uint64_t now) {
    if (now < self->crowded_until_ns || self->window_ns == 0)
        return NEVER;
    if (now - idle_since_ns < self->window_ns)
        return now;
    uint64_t start = idle_since_ns + self->long_wait_ns - lead_ns(self);
    if (self->long_wait_ns > MAX_PREDICTED_WAIT_NS || now >= start + self->window_ns)
        return NEVER;
    return start > now ? start : now;
}

void polling_note_wait(polling *self, uint64_t wait_ns) {
    if (wait_ns > lead_ns(self))
        self->long_wait_ns = wait_ns;
}

uint64_t polling_predict(const arrival_predictor *self, uint64_t window_ns, uint64_t idle_since_ns) {
    uint64_t shorter = self->gaps_ns[0] < self->gaps_ns[1] ? self->gaps_ns[0] : self->gaps_ns[1];
    uint64_t longer = self->gaps_ns[0] + self->gaps_ns[1] - shorter;
    if (longer - shorter >= window_ns || shorter <= window_ns / 2 || longer > SECOND_NS)
        return NEVER;
    return idle_since_ns + shorter - window_ns / 2;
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
