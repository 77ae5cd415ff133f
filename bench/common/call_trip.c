#include "bench/common/call_trip.h"

#include "proto/clock.h"

#include <math.h>

static void set_argument(kiln_call *call, const trip_argument *argument) {
    switch (argument->kind) {
    case ARGUMENT_INPUT:
        kiln_set_tensor(call, argument->name, &argument->tensor);
        break;
    case ARGUMENT_OUTPUT:
        kiln_set_output(call, argument->name, &argument->tensor);
        break;
    case ARGUMENT_INTEGER:
        kiln_set_int(call, argument->name, argument->integer);
        break;
    case ARGUMENT_FLOAT:
        kiln_set_float(call, argument->name, argument->real);
        break;
    case ARGUMENT_BOOL:
        kiln_set_bool(call, argument->name, argument->integer);
        break;
    case ARGUMENT_STRING:
        kiln_set_string(call, argument->name, argument->string);
        break;
    }
}

static void keep_reply(const call_trip *trip, size_t round, const kiln_tensor *reply) {
    bool fits = reply->dtype == KILN_F32 && reply->rank == 1 && reply->shape[0] == trip->reply_length;
    float *kept = trip->replies + round * (size_t)trip->reply_length;
    for (int64_t i = 0; i < trip->reply_length; i++)
        kept[i] = fits ? ((const float *)reply->data)[i] : NAN;
}

/* Adds the time from making the call to holding its result. */
static kiln_status time_one(const call_trip *trip, size_t round, double *microseconds) {
    uint64_t start = now_ns();
    kiln_call *call = NULL;
    kiln_status status = kiln_call_create(trip->client, trip->method, &call);
    if (status != KILN_OK)
        return status;
    for (size_t i = 0; i < trip->argument_count; i++)
        set_argument(call, &trip->arguments[i]);
    kiln_tensor reply;
    uint64_t made = trip->steps ? now_ns() : 0;
    status = kiln_run(call);
    uint64_t answered = trip->steps ? now_ns() : 0;
    if (status == KILN_OK && trip->reply_name)
        status = kiln_result_tensor(call, trip->reply_name, &reply);
    double whole_us = microseconds_since(start);
    *microseconds += whole_us;

    if (status == KILN_OK && trip->steps) {
        trip->steps->microseconds += whole_us - (double)(answered - made) / 1000;
        status = note_result_bytes(trip->steps, call);
    }
    if (status == KILN_OK && trip->reply_name)
        keep_reply(trip, round, &reply);
    kiln_call_free(call);
    return status;
}

kiln_status call_trip_time(const call_trip *trips, size_t trip_count, size_t rounds, double *microseconds) {
    for (size_t round = 0; round < rounds; round++) {
        microseconds[round] = 0;
        for (size_t i = 0; i < trip_count; i++) {
            kiln_status status = time_one(&trips[i], round, &microseconds[round]);
            if (status != KILN_OK)
                return status;
        }
    }
    return KILN_OK;
}
