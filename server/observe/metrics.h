/* What the daemon counts, and its text for Prometheus. For the loop's thread. */
#ifndef KILN_SERVER_OBSERVE_METRICS_H
#define KILN_SERVER_OBSERVE_METRICS_H

#include "kernels/op.h"
#include "server/rpc/dispatch.h"

typedef struct metrics metrics;

/* NULL without memory. */
metrics *metrics_create(void);
void metrics_destroy(metrics *self);

/* `method` is the daemon's own constant name, of an operator or a builtin, and NULL for any other message. */
void metrics_count_request(metrics *self, const char *method);
void metrics_count_error(metrics *self, const char *method, kiln_status code);

/* Of a request that ran, and of a batch. */
void metrics_time_request(metrics *self, const char *method, backend where, uint64_t queued_ns,
                          uint64_t running_ns);
void metrics_count_batch(metrics *self, const char *method, backend where, size_t requests);

/* For the caller to free; NULL without memory. */
char *metrics_text(server *owner);

/* The builtin `metrics`, whose result is {"text": ...}. */
bool method_metrics(invocation *asked, error *err);

#endif
