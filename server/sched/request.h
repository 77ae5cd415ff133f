/* One call of an operator. The loop's thread owns it, but for the time between its queueing and its
 * completion, when a worker does; meanwhile the loop touches only job.stop and its own fields. */
#ifndef KILN_SERVER_SCHED_REQUEST_H
#define KILN_SERVER_SCHED_REQUEST_H

#include "engine/region.h"
#include "proto/writer.h"

#include <sys/queue.h>

enum { ANY_BACKEND = BACKEND_COUNT };

typedef enum placement {
    PLACED_IN_PLACE,
    PLACED_PINNED,
    PLACED_ON_DEVICE,
    PLACED_MIRRORED /* on the device with its own strides, for a pinned region */
} placement;

/* Where the client has a tensor, or wants one. */
typedef struct binding {
    region *region; /* NULL: inline */
    char *address;
    size_t span;
    layout layout;
    placement placement;
} binding;

typedef struct request {
    uint64_t id;
    const op *op;
    uint64_t deadline_ns;
    size_t max_reply_bytes;
    int asked_backend; /* a backend, or ANY_BACKEND */
    bool overwrites_input;
    bool is_probe; /* of a health check, and without a connection */
    writer reply;  /* empty unless the job succeeded */

    /* The batcher's, under its lock. */
    TAILQ_ENTRY(request) in_queue;
    bool queued;
    unsigned tier;
    double turn_us;
    double *client_turns_us; /* for each tier, where the client's last request ends; may be NULL */

    /* The worker's. */
    uint64_t started_ns; /* 0 if it never ran */
    size_t batch_size;   /* in a batch's first request alone */

    struct request *next_completed;

    /* The loop's. */
    struct connection *connection;
    LIST_ENTRY(request) in_connection;
    struct engine *engine;
    void *message; /* holds the inline inputs */
    size_t weight; /* the bytes that it counts for among those in flight */
    uint64_t admitted_ns;
    kiln_status stop_reason;
    bool routed; /* the router chose its engine, and wants to hear how it went */

    op_job job;
    binding outputs[OP_MAX_RESULTS];
    binding inputs[OP_MAX_PARAMS]; /* set only where the argument is a tensor */
} request;

/* NULL unless that argument is a tensor. */
static inline binding *request_input(request *call, size_t index) {
    return call->job.args[index].is_tensor ? &call->inputs[index] : NULL;
}

/* Of the inputs and then the outputs. NULL where there is none. */
static inline region *request_region(const request *call, size_t index) {
    if (index >= call->op->param_count)
        return call->outputs[index - call->op->param_count].region;
    return call->job.args[index].is_tensor ? call->inputs[index].region : NULL;
}

/* Another core wrote it, and its lines come much sooner together than one by one. */
static inline void request_prefetch(const request *call) {
    for (size_t offset = 0; offset < offsetof(request, inputs); offset += 64)
        __builtin_prefetch((const char *)call + offset);
}

#endif
