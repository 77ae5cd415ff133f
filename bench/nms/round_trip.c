#include "bench/nms/round_trip.h"

#include "proto/clock.h"

#include <string.h>

enum { OUTPUT_COUNT = 4, ELEMENT_BYTES = 4 };

static const char *const output_names[OUTPUT_COUNT] = {"counts", "indices", "classes", "scores"};

static bool same_bits(const void *got, const void *expected, int64_t elements) {
    return elements == 0 || memcmp(got, expected, (size_t)elements * ELEMENT_BYTES) == 0;
}

static bool same_detections(const kiln_detections *got, const kiln_detections *expected) {
    return got->images == expected->images && got->rows == expected->rows &&
           same_bits(got->counts, expected->counts, got->images) &&
           same_bits(got->indices, expected->indices, got->rows) &&
           same_bits(got->classes, expected->classes, got->rows) &&
           same_bits(got->scores, expected->scores, got->rows) &&
           (!expected->scores_f64 ||
            (got->scores_f64 && same_bits(got->scores_f64, expected->scores_f64, 2 * got->rows)));
}

/* Overwrites the outputs, so that the last call's answer cannot pass for this one's. */
static void poison_outputs(const round_trip *trip) {
    for (int i = 0; i < OUTPUT_COUNT; i++) {
        int64_t elements = i == 0 ? trip->expected->images : trip->expected->rows;
        memset((void *)trip->outputs[i].data, 0xFF, (size_t)elements * ELEMENT_BYTES);
    }
}

static kiln_status nms_into_region(const round_trip *trip, const kiln_detections **detections) {
    kiln_call *call = NULL;
    kiln_status status = kiln_nms_call(trip->client, trip->boxes, trip->scores, trip->options, &call);
    if (status != KILN_OK)
        return status;
    for (int i = 0; i < OUTPUT_COUNT; i++)
        kiln_set_output(call, output_names[i], &trip->outputs[i]);
    status = kiln_run(call);
    if (status == KILN_OK)
        status = kiln_nms_result(call, detections);
    if (status != KILN_OK)
        kiln_call_free(call);
    return status;
}

/* kiln_nms hides its steps, so building the call and reading its result are timed by doing them again. */
static kiln_status time_steps(const round_trip *trip, kiln_call *answered) {
    kiln_call *unsent = NULL;
    const kiln_detections *again;
    uint64_t start = now_ns();
    kiln_status status = kiln_nms_call(trip->client, trip->boxes, trip->scores, trip->options, &unsent);
    if (status == KILN_OK)
        status = kiln_nms_result(answered, &again);
    trip->steps->microseconds += microseconds_since(start);
    kiln_call_free(unsent);
    return status == KILN_OK ? note_result_bytes(trip->steps, answered) : status;
}

kiln_status round_trip_time(const round_trip *trip, size_t count, double *microseconds,
                            size_t *wrong_answers) {
    *wrong_answers = 0;
    for (size_t i = 0; i < count; i++) {
        if (trip->outputs)
            poison_outputs(trip);

        const kiln_detections *detections = NULL;
        uint64_t start = now_ns();
        kiln_status status =
            trip->outputs ? nms_into_region(trip, &detections)
                          : kiln_nms(trip->client, trip->boxes, trip->scores, trip->options, &detections);
        microseconds[i] = microseconds_since(start);
        if (status != KILN_OK)
            return status;

        if (trip->steps)
            status = time_steps(trip, detections->call);
        *wrong_answers += !same_detections(detections, trip->expected);
        kiln_detections_free(detections);
        if (status != KILN_OK)
            return status;
    }
    return KILN_OK;
}
