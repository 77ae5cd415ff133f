/* Puts a call's tensors where its device can reach them, and takes its results back.
 * A tensor in a region is used in place wherever that is possible, unless the operator wants it mirrored. */
#ifndef KILN_ENGINE_STAGING_H
#define KILN_ENGINE_STAGING_H

#include "engine/call.h"
#include "kernels/common/arena.h"

/* Chooses each tensor's placement, and adds the memory that it needs to the arenas, one for each kind. */
void staging_measure(engine_call *call, memory_pool *pool, bool with_mirrors, arena *arenas);

/* Gives the job its tensors, and starts the copies of its inputs. */
void staging_load(engine_call *call, device *target, void *stream, arena *arenas);

/* Delivers a finished job's results, or sets its error. False only if the device failed. */
bool staging_unload(engine_call *call, device *source, void *stream, uint64_t spin_ns);

#endif
