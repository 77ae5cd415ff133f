/* Spreads a CPU backend's loops over a thread pool. Without one, the caller does the work. */
#ifndef KILN_KERNELS_SHARE_H
#define KILN_KERNELS_SHARE_H

#include "kernels/common/portable.h"
#include "kernels/op.h"

static inline unsigned share_lanes(const op_thread_pool *thread_pool) {
    return thread_pool ? thread_pool->lanes : 1;
}

static inline void share_tasks(const op_thread_pool *thread_pool, size_t count, op_task *task,
                               void *context) {
    if (thread_pool && thread_pool->lanes > 1 && count > 1) {
        thread_pool->run(thread_pool, count, task, context);
        return;
    }
    for (size_t index = 0; index < count; index++)
        task(context, index, 0);
}

enum { SHARE_TASKS_BETWEEN_LOOKS = 1 << 16 };

typedef struct share_round {
    op_task *task;
    void *context;
    size_t first;
} share_round;

static inline void share_round_task(void *context, size_t index, unsigned lane) {
    const share_round *round = context;
    round->task(round->context, round->first + index, lane);
}

/* Leaves tasks undone once the job is stopped: millions take long even where each returns at once. */
static inline void share_until_stopped(const op_thread_pool *thread_pool, const op_job *job, size_t count,
                                       op_task *task, void *context) {
    size_t length = share_lanes(thread_pool) > 1 ? SHARE_TASKS_BETWEEN_LOOKS : 1;
    for (share_round round = {task, context, 0}; round.first < count && !op_job_stopped(job);
         round.first += length)
        share_tasks(thread_pool, LESSER(count - round.first, length), share_round_task, &round);
}

/* The end of stretch number `index`, where `count` items are cut into stretches of `length`. */
static inline size_t share_stretch_end(size_t index, size_t length, size_t count) {
    return LESSER((index + 1) * length, count);
}

#endif
