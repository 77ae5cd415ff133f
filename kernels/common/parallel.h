/* Spreads a CPU backend's loops over a thread pool. Without one, the caller does the work. */
#ifndef KILN_KERNELS_PARALLEL_H
#define KILN_KERNELS_PARALLEL_H

#include "kernels/common/portable.h"
#include "kernels/op.h"

static inline unsigned parallel_threads(const op_thread_pool *thread_pool) {
    return thread_pool ? thread_pool->threads : 1;
}

static inline void parallel_for(const op_thread_pool *thread_pool, size_t count, op_task *task,
                                void *context) {
    if (thread_pool && thread_pool->threads > 1 && count > 1) {
        thread_pool->run(thread_pool, count, task, context);
        return;
    }
    for (size_t index = 0; index < count; index++)
        task(context, index, 0);
}

enum { PARALLEL_TASKS_PER_STOP_CHECK = 1 << 16 };

typedef struct parallel_round {
    op_task *task;
    void *context;
    size_t first;
} parallel_round;

static inline void parallel_round_task(void *context, size_t index, unsigned thread) {
    const parallel_round *round = context;
    round->task(round->context, round->first + index, thread);
}

/* Skips the remaining tasks once the job is stopped: millions take long even if each returns at once. */
static inline void parallel_for_until_stopped(const op_thread_pool *thread_pool, const op_job *job,
                                              size_t count, op_task *task, void *context) {
    size_t length = parallel_threads(thread_pool) > 1 ? PARALLEL_TASKS_PER_STOP_CHECK : 1;
    for (parallel_round round = {task, context, 0}; round.first < count && !op_job_stopped(job);
         round.first += length)
        parallel_for(thread_pool, LESSER(count - round.first, length), parallel_round_task, &round);
}

/* The end of chunk number `index`, where `count` items are cut into chunks of `length`. */
static inline size_t parallel_chunk_end(size_t index, size_t length, size_t count) {
    return LESSER((index + 1) * length, count);
}

#endif
