/* Reads an operator's parameters against its schema. */
#ifndef KILN_ENGINE_ARGUMENTS_H
#define KILN_ENGINE_ARGUMENTS_H

#include "server/sched/request.h"

#include <msgpack.h>

typedef struct region_finder {
    region *(*find)(void *context, uint64_t id);
    void *context;
    bool plans_only; /* a tensor may come without its memory */
} region_finder;

/* Fills in a zeroed request that has its op, admitted_ns and max_reply_bytes, so that it is ready to run.
 * On failure it sets the job's error. Takes no reference to the regions. */
bool arguments_read(request *call, const msgpack_object *params, const region_finder *regions);

/* The same for the parameters of `plan`, which name the operator. */
bool arguments_plan(request *call, const msgpack_object *params, const region_finder *regions);

/* Finds the memory of a tensor that the client describes. */
bool arguments_bind(const msgpack_object *value, const char *name, const region_finder *regions,
                    binding *bound, error *err);

#endif
