/* Runs the operators' samples, so that no client pays for loading kernels or for first allocations. */
#ifndef KILN_ENGINE_WARMUP_H
#define KILN_ENGINE_WARMUP_H

#include "engine/executor.h"

/* Makes a request of call->op's sample. False past the last one, and, with the job's error, without memory.
 * sample_free follows either way. */
bool sample_prepare(request *call, unsigned index);
void sample_free(request *call);

bool warm_up(const executor *stream, error *err);

#endif
