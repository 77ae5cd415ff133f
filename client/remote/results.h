/* Reads a call's results from its reply, in which nothing is trusted. */
#ifndef KILN_CLIENT_REMOTE_RESULTS_H
#define KILN_CLIENT_REMOTE_RESULTS_H

#include "client/remote/state.h"
#include "proto/descriptor.h"

/* These four are entries of the transport table. */
bool results_has(const kiln_call *base, const char *name);
bool results_get(kiln_call *base, const char *name, call_value *value, error *err);
bool results_is_on_gpu(const kiln_call *base, const void *data);
void *results_allocate(kiln_call *base, size_t bytes);

/* Reads a result that has to lie in the reply itself, contiguous. */
bool results_read_inline(const msgpack_object *value, const char *name, descriptor *tensor, error *err);

/* Copies results to all of the call's destinations, or to none. */
bool results_fill_destinations(const remote_call *call, const reply *answer, error *err);

#endif
