#include "engine/thread_pool.h"

#include "proto/polling.h"

#include <pthread.h>
#include <stdlib.h>

/* Helpers poll for this long, since a job's stages follow each other closely and many are shorter than a
 * wake-up. */
#define SPIN_NS UINT64_C(100000)

typedef struct helper_pool {
    op_thread_pool public; /* first, so that each converts to the other */
    pthread_mutex_t lock;  /* adaptive, since it is held only for moments */
    pthread_cond_t called, finished;
    bool taken, closing;
    unsigned next_thread, thread_end; /* the thread numbers that helpers may still take */
    atomic_uint working, calls;

    op_task *task;
    void *context;
    size_t tasks;
    atomic_size_t next_task;

    unsigned helper_count;
    pthread_t helpers[];
} helper_pool;

static void work(helper_pool *self, unsigned thread) {
    for (size_t index; (index = atomic_fetch_add(&self->next_task, 1)) < self->tasks;)
        self->task(self->context, index, thread);
}

static void *help(void *argument) {
    helper_pool *self = argument;
    pthread_setname_np(pthread_self(), "kiln-pool");
    pthread_mutex_lock(&self->lock);
    for (bool has_worked = false; !self->closing;) {
        if (self->next_thread >= self->thread_end) {
            if (has_worked)
                poll_unlocked(&self->lock, &self->calls, now_ns() + SPIN_NS);
            else
                pthread_cond_wait(&self->called, &self->lock);
            has_worked = false;
            continue;
        }
        has_worked = true;
        unsigned thread = self->next_thread++;
        self->working++;
        pthread_mutex_unlock(&self->lock);
        work(self, thread);
        pthread_mutex_lock(&self->lock);
        if (--self->working == 0)
            pthread_cond_signal(&self->finished);
    }
    pthread_mutex_unlock(&self->lock);
    return NULL;
}

static bool call_helpers(helper_pool *self, size_t tasks, op_task *task, void *context) {
    pthread_mutex_lock(&self->lock);
    bool was_free = !self->taken;
    if (was_free) {
        self->taken = true;
        self->task = task;
        self->context = context;
        self->tasks = tasks;
        atomic_store(&self->next_task, 0);
        self->next_thread = 1;
        self->thread_end = tasks < self->public.threads ? (unsigned)tasks : self->public.threads;
    }
    pthread_mutex_unlock(&self->lock);
    if (was_free) {
        atomic_fetch_add(&self->calls, 1);
        pthread_cond_broadcast(&self->called);
    }
    return was_free;
}

static void run(const op_thread_pool *thread_pool, size_t tasks, op_task *task, void *context) {
    helper_pool *self = (helper_pool *)thread_pool;
    if (!call_helpers(self, tasks, task, context)) {
        for (size_t index = 0; index < tasks; index++)
            task(context, index, 0);
        return;
    }
    work(self, 0);
    for (uint64_t end = now_ns() + SPIN_NS; atomic_load(&self->working) > 0 && spin_until(end);)
        continue;
    pthread_mutex_lock(&self->lock);
    self->thread_end = 0;
    while (self->working > 0)
        pthread_cond_wait(&self->finished, &self->lock);
    self->taken = false;
    pthread_mutex_unlock(&self->lock);
}

op_thread_pool *thread_pool_open(unsigned threads, cpu_level level) {
    helper_pool *self = calloc(1, sizeof *self + threads * sizeof *self->helpers);
    if (!self)
        return NULL;
    *self = (helper_pool){.public = {threads, level, run},
                          .lock = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP,
                          .called = PTHREAD_COND_INITIALIZER,
                          .finished = PTHREAD_COND_INITIALIZER};
    for (; self->helper_count + 1 < threads; self->helper_count++) {
        if (pthread_create(&self->helpers[self->helper_count], NULL, help, self) != 0) {
            thread_pool_close(&self->public);
            return NULL;
        }
    }
    return &self->public;
}

void thread_pool_close(op_thread_pool *thread_pool) {
    helper_pool *self = (helper_pool *)thread_pool;
    pthread_mutex_lock(&self->lock);
    self->closing = true;
    pthread_cond_broadcast(&self->called);
    pthread_mutex_unlock(&self->lock);
    for (unsigned i = 0; i < self->helper_count; i++)
        pthread_join(self->helpers[i], NULL);
    free(self);
}
