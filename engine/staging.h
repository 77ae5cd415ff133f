/* Puts a request's tensors where its device can reach them, and takes its results back.
 * What lies in a region is used in place wherever that is possible, unless the operator wants it mirrored. */
#ifndef KILN_ENGINE_STAGING_H
#define KILN_ENGINE_STAGING_H

#include "kernels/common/arena.h"
#include "server/sched/request.h"

/* Chooses each tensor's placement, and adds the memory that it needs to the arenas, one for each kind. */
void staging_measure(request *call, memory_pool *pool, bool with_mirrors, arena *arenas);

/* Gives the job its tensors, and starts the copies of its inputs. */
void staging_load(request *call, device *target, void *stream, arena *arenas);

/* Delivers a finished job's results and writes its reply, or sets its error. False only if the device failed.
 */
bool staging_unload(request *call, device *source, void *stream, uint64_t spin_ns);

#endif
