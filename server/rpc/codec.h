/* Decodes an operator's parameters into the engine's typed arguments, and encodes its results as a reply. */
#ifndef KILN_SERVER_RPC_CODEC_H
#define KILN_SERVER_RPC_CODEC_H

#include "engine/engine.h"
#include "proto/writer.h"

#include <msgpack.h>

/* Resolves the region ids of one connection. `find` gives NULL for an unknown one. */
typedef struct region_finder {
    region *(*find)(void *context, uint64_t id);
    void *context;
} region_finder;

/* Makes an initialised call ready to run, or sets its job's error. Inline inputs stay in the message, and no
 * reference to a region is taken. */
bool codec_decode(engine_call *call, const msgpack_object *params, const region_finder *regions);

/* Initialises and validates the call that the parameters of `plan` describe. Its tensors need no memory, so
 * it must not run. */
bool codec_decode_plan(engine_call *call, const msgpack_object *params, const region_finder *regions);

/* Writes the reply from within `take_results`. On failure the job has an error, and the reply is empty. */
void codec_encode(writer *reply, uint64_t id, engine_call *call, staged_results *results);

#endif
