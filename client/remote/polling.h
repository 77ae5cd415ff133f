/* Decides when a wait polls and when it sleeps. Waking a sleeper can take longer than a small request. */
#ifndef KILN_CLIENT_REMOTE_POLLING_H
#define KILN_CLIENT_REMOTE_POLLING_H

#include "client/remote/clock.h"

typedef struct polling {
    int64_t window;        /* how long it polls at a stretch */
    int64_t long_wait;     /* the length of the latest wait that came near a window or passed it */
    int64_t crowded_until; /* it does not poll before then */
} polling;

/* When a wait that has been quiet since `quiet_since` next polls: `now`, later, or NEVER. It polls at first,
 * and again around the time at which the last long wait ended. */
int64_t polling_next(const polling *self, int64_t quiet_since, int64_t now);

void polling_note_wait(polling *self, int64_t length);

/* Of a sched_yield between two polls. */
void polling_note_yield(polling *self, int64_t start, int64_t end);

#endif
