/* Runs one batch on one stream, from staging to replies. */
#ifndef KILN_ENGINE_EXECUTOR_H
#define KILN_ENGINE_EXECUTOR_H

#include "server/sched/request.h"

/* Called once for each request, on the thread that ran it, which never touches the request again. */
typedef struct completion {
    void (*complete)(void *context, request *call);
    void *context;
    void (*expect)(void *context); /* optional: a request is due, so it pays to be awake */
} completion;

typedef struct executor {
    memory_pool *pool;
    void *streams[STREAM_PRIORITY_COUNT];
    const op_thread_pool *thread_pool;
    const op_tuner *tuner; /* optional */
    uint64_t spin_ns;
    atomic_bool *heartbeat; /* optional: set at each slice */
    completion done;        /* zeros where the caller looks at the requests itself afterwards */
} executor;

/* How long the answer to GPU work of that estimated duration is polled for. */
uint64_t executor_polling_ns(uint64_t spin_ns, double duration_us);

/* The requests are of one operator. Each completes with a reply, with its job's error, or, if it was stopped,
 * with neither. Returns false, and the error, if the device failed. */
bool executor_run(const executor *self, request **calls, size_t count, error *fault);

#endif
