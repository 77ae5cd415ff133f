/* What the parts of the request target share. */
#ifndef KILN_TESTS_STRESS_FUZZ_REQUEST_H
#define KILN_TESTS_STRESS_FUZZ_REQUEST_H

#include "engine/engine.h"

#include <msgpack.h>

/* The ids of the fake connection's regions. That of the labels is read-only. */
enum {
    FLOAT_REGION = 1,
    LABEL_REGION,
    OUTPUT_REGION,
    LARGE_REGION,
    GPU_REGION,
    SAME_GPU_REGION,
    REGION_COUNT
};

enum { SMALL_REGION_BYTES = 1 << 15 };

/* Leaves `op` NULL if the message calls no operator. */
bool request_read(engine_call *call, const msgpack_object *whole);

void request_run_if_tiny(const engine_call *call, cpu_level level);

#endif
