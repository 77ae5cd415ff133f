/* The daemon's worker pools: the CPU's, and one for each chosen GPU. A context costs a GPU hundreds of
 * megabytes, so those past the first open on first use. */
#ifndef KILN_SERVER_SCHED_WORKER_POOLS_H
#define KILN_SERVER_SCHED_WORKER_POOLS_H

#include "server/sched/router.h"
#include "server/sched/tuning.h"
#include "server/sched/worker_pool.h"

enum { CPU_SLOT, FIRST_GPU_SLOT, WORKER_POOL_SLOTS = FIRST_GPU_SLOT + MAX_GPUS };

typedef struct worker_pools {
    const config *settings;
    completion done;
    size_t slot_count;
    device *devices[WORKER_POOL_SLOTS];
    worker_pool slots[WORKER_POOL_SLOTS];
    atomic_bool is_open[WORKER_POOL_SLOTS];
    pthread_mutex_t opening;
    tuning tuning;
    router router;
} worker_pools;

/* The type of device_list_gpus, of which each program links its own version. */
typedef device *gpu_lister(size_t *count, error *err);

/* worker_pools_stop has to follow, also after a failure. */
bool worker_pools_start(worker_pools *self, const config *settings, gpu_lister *list_gpus, completion done,
                        error *err);

/* The counters can still be read afterwards. */
void worker_pools_stop(worker_pools *self);

/* Starts a pool unless it is open already. This may take long, so the loop's thread must not do it. */
bool worker_pools_open(worker_pools *self, size_t slot, error *err);

/* NULL unless that pool is open. */
__attribute__((nonnull)) static inline worker_pool *worker_pools_at(worker_pools *self, size_t slot) {
    return atomic_load(&self->is_open[slot]) ? &self->slots[slot] : NULL;
}

/* Finds the slot of the GPU with that UUID, or gives CPU_SLOT if no chosen GPU has it. */
size_t worker_pools_slot_of(const worker_pools *self, const uint8_t *uuid);

#endif
