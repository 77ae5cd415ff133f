/* The daemon's engines: the CPU's, and one for each chosen GPU. A context costs a GPU hundreds of megabytes,
 * so those past the first open on first use. */
#ifndef KILN_SERVER_SCHED_WORKER_POOLS_H
#define KILN_SERVER_SCHED_WORKER_POOLS_H

#include "server/sched/tuning.h"
#include "server/sched/worker_pool.h"

enum { CPU_SLOT, FIRST_GPU_SLOT, ENGINE_SLOTS = FIRST_GPU_SLOT + MAX_GPUS };

typedef struct engines {
    const config *settings;
    completion done;
    size_t slot_count;
    device *devices[ENGINE_SLOTS];
    engine slots[ENGINE_SLOTS];
    atomic_bool is_open[ENGINE_SLOTS];
    pthread_mutex_t opening;
    tuning tuning;
} engines;

/* As device_list_gpus, which each program links in a version of its own. */
typedef device *gpu_lister(size_t *count, error *err);

/* Whatever it returns, engines_stop follows. */
bool engines_start(engines *self, const config *settings, gpu_lister *list_gpus, completion done, error *err);

/* The counters can still be read. */
void engines_stop(engines *self);

/* Does nothing to one that is open. May take long: not for the loop's thread. */
bool engines_open(engines *self, size_t slot, error *err);

/* NULL unless it is open. */
static inline engine *engines_at(engines *self, size_t slot) {
    return atomic_load(&self->is_open[slot]) ? &self->slots[slot] : NULL;
}

/* See batcher_announce. */
void engines_announce(engines *self);

/* CPU_SLOT if no chosen GPU has it. */
size_t engines_slot_of(const engines *self, const uint8_t *uuid);

#endif
