/* Times whole round trips of libkiln's generic call, with no interpreter between the clock and the call. */
#ifndef KILN_BENCH_COMMON_CALL_TRIP_H
#define KILN_BENCH_COMMON_CALL_TRIP_H

#include "bench/common/client_steps.h"

typedef enum argument_kind {
    ARGUMENT_INPUT,
    ARGUMENT_OUTPUT,
    ARGUMENT_INTEGER,
    ARGUMENT_STRING,
    ARGUMENT_FLOAT,
    ARGUMENT_BOOL
} argument_kind;

typedef struct trip_argument {
    const char *name;
    argument_kind kind;
    int64_t integer;
    double real;
    const char *string;
    kiln_tensor tensor;
} trip_argument;

typedef struct call_trip {
    kiln_client *client;
    const char *method;
    const trip_argument *arguments;
    size_t argument_count;
    const char *reply_name; /* of a result that comes in the reply, or NULL */
    int64_t reply_length;   /* its number of f32 values */
    float *replies;         /* gets them, round after round; NaNs for another type or length */
    client_steps *steps;    /* or NULL */
} call_trip;

/* Makes the calls in order, `rounds` times, and gives each round's time. Stops at the first that fails. */
KILN_API kiln_status call_trip_time(const call_trip *trips, size_t trip_count, size_t rounds,
                                    double *microseconds);

#endif
