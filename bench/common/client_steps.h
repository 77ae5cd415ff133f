/* What the timing loops can note of the client's own part in their calls. */
#ifndef KILN_BENCH_COMMON_CLIENT_STEPS_H
#define KILN_BENCH_COMMON_CLIENT_STEPS_H

#include <kiln/kiln.h>

typedef struct client_steps {
    double microseconds; /* making the calls and reading their results, all added up */
    size_t result_bytes; /* in the latest reply */
} client_steps;

static inline kiln_status note_result_bytes(client_steps *steps, kiln_call *call) {
    const void *bytes;
    return kiln_result_msgpack(call, &bytes, &steps->result_bytes);
}

#endif
