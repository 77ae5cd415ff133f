#include "client/remote/polling.h"

/* A yield that takes longer has let another thread run. */
#define MAX_LONE_YIELD (30 * MICROSECOND)
#define MAX_SLICE (4 * MILLISECOND)

/* Past this, the end of a wait is hard to foresee, and a wake-up counts for little. */
#define MAX_FORESEEN_WAIT (20 * MILLISECOND)

enum { REST_PER_TIME_LOST = 64 };

int64_t polling_next(const polling *self, int64_t quiet_since, int64_t now) {
    if (now < self->crowded_until)
        return NEVER;
    if (now - quiet_since < self->window)
        return now;
    /* Early, since timers fire late, and the last wait may have ended with a wake-up. */
    int64_t start = quiet_since + self->long_wait - self->window * 2 / 3;
    if (self->window == 0 || self->long_wait > MAX_FORESEEN_WAIT || now >= start + self->window)
        return NEVER;
    return start > now ? start : now;
}

void polling_note_wait(polling *self, int64_t length) {
    if (length > self->window * 2 / 3)
        self->long_wait = length;
}

/* A thread that polls and finds its core wanted may not get it back for a time slice, whereas a sleeper is
 * woken at once, and on any idle core. */
void polling_note_yield(polling *self, int64_t start, int64_t end) {
    int64_t lost = end - start;
    if (lost > MAX_LONE_YIELD)
        self->crowded_until = start + (lost < MAX_SLICE ? lost : MAX_SLICE) * REST_PER_TIME_LOST;
}
