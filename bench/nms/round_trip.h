/* Times whole NMS round trips through libkiln, with no interpreter between the clock and the call. */
#ifndef KILN_BENCH_NMS_ROUND_TRIP_H
#define KILN_BENCH_NMS_ROUND_TRIP_H

#include "bench/common/client_steps.h"

typedef struct round_trip {
    kiln_client *client;
    const kiln_tensor *boxes;
    const kiln_tensor *scores;
    const kiln_nms_options *options;
    const kiln_tensor *outputs; /* counts, indices, classes and scores in a region; NULL: in the reply */
    const kiln_detections *expected;
    client_steps *steps; /* or NULL */
} round_trip;

/* Makes `count` calls, and checks each answer while the clock is stopped. Stops at the first that fails. */
KILN_API kiln_status round_trip_time(const round_trip *trip, size_t count, double *microseconds,
                                     size_t *wrong_answers);

#endif
