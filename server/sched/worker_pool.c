#include "server/sched/worker_pool.h"

#include "engine/thread_pool.h"
#include "engine/warmup.h"
#include "proto/clock.h"

#include <stdlib.h>

#define KEPT_WHEN_IDLE_BYTES ((size_t)64 << 20)

/* The CPU runs a batch's requests in turn, so it joins only as many as take the time of one wake-up. */
#define CPU_BATCH_US 70.0

static void record_fault(engine *self, const error *fault) {
    pthread_mutex_lock(&self->fault_lock);
    if (!atomic_load(&self->failed)) {
        self->fault = *fault;
        atomic_store(&self->failed, true);
    }
    pthread_mutex_unlock(&self->fault_lock);
}

/* Completes the requests that are not to run, and returns how many are left. */
static size_t weed_out(engine *self, request **calls, size_t count) {
    size_t left = 0;
    uint64_t now = now_ns();
    for (size_t i = 0; i < count; i++) {
        request_prefetch(calls[i]);
        if (atomic_load(&self->failed))
            calls[i]->job.err = self->fault;
        if (calls[i]->job.err.code == KILN_OK && !op_job_stopped(&calls[i]->job) &&
            now < calls[i]->deadline_ns)
            calls[left++] = calls[i];
        else
            self->done.complete(self->done.context, calls[i]);
    }
    return left;
}

static void note_start(engine *self, request **calls, size_t count, atomic_bool *heartbeat) {
    uint64_t now = now_ns();
    size_t clients = 0;
    request *first = NULL;
    for (size_t i = 0; i < count; i++) {
        calls[i]->job.heartbeat = heartbeat;
        calls[i]->started_ns = now;
        clients += !calls[i]->is_probe;
        first = first || calls[i]->is_probe ? first : calls[i];
    }
    if (!first)
        return;
    first->batch_size = clients;
    atomic_fetch_add(&self->batches, 1);
    atomic_fetch_add(&self->requests, clients);
}

static void run_batch(engine *self, const executor *stream, request **calls, size_t count) {
    count = weed_out(self, calls, count);
    if (count == 0)
        return;
    note_start(self, calls, count, stream->heartbeat);
    error fault;
    if (!executor_run(stream, calls, count, &fault))
        record_fault(self, &fault);
}

static void serve(worker *own, const executor *stream) {
    engine *self = own->engine;
    request *calls[MAX_BATCH];
    batch_ticket ticket = {0};
    for (uint64_t trim_ns = NEVER; !ticket.closed;) {
        ticket = batcher_take(&self->queue, ticket, calls, trim_ns);
        atomic_store_explicit(&own->heartbeat, true, memory_order_relaxed);
        atomic_store_explicit(&own->busy, true, memory_order_release);
        run_batch(self, stream, calls, ticket.count);
        uint64_t now = now_ns();
        if (now >= trim_ns)
            trim_ns = memory_trim(&self->pool, KEPT_WHEN_IDLE_BYTES, self->idle_ns);
        else if (ticket.count > 0 && trim_ns == NEVER)
            trim_ns = now + self->idle_ns;
        atomic_store_explicit(&own->busy, false, memory_order_release);
    }
}

size_t engine_count_hung(engine *self, uint64_t now, uint64_t limit_ns) {
    size_t hung = 0;
    for (worker *one = self->workers; one < self->workers + self->worker_count; one++) {
        if (!atomic_load(&one->busy) || atomic_exchange(&one->heartbeat, false))
            one->seen_alive_ns = now;
        hung += now - one->seen_alive_ns >= limit_ns;
    }
    return hung;
}

static void *work(void *argument) {
    worker *own = argument;
    engine *self = own->engine;
    device *target = self->device;
    executor stream = {.pool = &self->pool,
                       .thread_pool = self->thread_pool,
                       .tuner = self->tuner,
                       .spin_ns = self->spin_ns,
                       .heartbeat = &own->heartbeat,
                       .done = self->done};
    error err;
    pthread_setname_np(pthread_self(), target->backend == BACKEND_CPU ? "kiln-cpu" : "kiln-stream");
    stream_priority opened = 0;
    while (opened < STREAM_PRIORITY_COUNT &&
           target->table->open_stream(target, opened, &stream.streams[opened], &err))
        opened++;
    /* The kernels and the pool belong to the device, so one worker warms them for all. */
    bool warms = target->backend != BACKEND_CPU && own == self->workers;
    if (opened < STREAM_PRIORITY_COUNT || (warms && !warm_up(&stream, &err)))
        record_fault(self, &err);
    sem_post(&self->worker_ready);
    serve(own, &stream);
    while (opened > 0)
        target->table->close_stream(target, stream.streams[--opened]);
    return NULL;
}

static bool start_workers(engine *self, size_t count, error *err) {
    while (self->worker_count < count) {
        worker *added = self->workers ? &self->workers[self->worker_count] : NULL;
        if (added)
            added->engine = self;
        if (!added || !self->thread_pool || pthread_create(&added->thread, NULL, work, added) != 0)
            return FAIL(err, KILN_OUT_OF_MEMORY, "the worker threads could not be started");
        self->worker_count++;
        while (sem_wait(&self->worker_ready) != 0)
            continue;
        if (atomic_load(&self->failed)) {
            *err = self->fault;
            return false;
        }
    }
    return true;
}

bool engine_start(engine *self, device *target, const op_tuner *tuner, const config *settings,
                  completion done, error *err) {
    /* The CPU has workers to spare, so that short requests get past long ones on all its threads. */
    bool is_cpu = target->backend == BACKEND_CPU;
    size_t workers = is_cpu ? settings->threads + TIER_COUNT - 1 : settings->streams;
    *self = (engine){.device = target,
                     .tuner = tuner,
                     .done = done,
                     .spin_ns = settings->spin_us * 1000,
                     .idle_ns = settings->idle_ms * 1000000};
    memory_pool_init(&self->pool, target, settings);
    batcher_init(&self->queue, &(batcher_rules){.backend = target->backend,
                                                .max_batch = settings->max_batch,
                                                .full_us = is_cpu ? CPU_BATCH_US : BATCH_BUDGET_US,
                                                .workers = workers,
                                                .spin_ns = self->spin_ns,
                                                .on_expected = done.expect,
                                                .context = done.context});
    sem_init(&self->worker_ready, 0, 0);
    pthread_mutex_init(&self->fault_lock, NULL);
    self->thread_pool = thread_pool_open(is_cpu ? (unsigned)settings->threads : 1, settings->cpu_level);
    self->workers = calloc(workers, sizeof *self->workers);
    if (start_workers(self, workers, err))
        return true;
    engine_stop(self);
    return false;
}

void engine_submit(engine *self, request *call, bool more_follow) {
    batcher_push(&self->queue, call, more_follow);
}

void engine_run_here(engine *self, request *call) {
    const op_thread_pool alone = {.threads = 1, .level = self->thread_pool->level};
    error fault;
    note_start(self, &call, 1, NULL);
    executor_run(&(executor){.pool = &self->pool, .thread_pool = &alone}, &call, 1, &fault);
}

void engine_stop(engine *self) {
    batcher_close(&self->queue);
    for (size_t i = 0; i < self->worker_count; i++)
        pthread_join(self->workers[i].thread, NULL);
    free(self->workers);
    if (self->thread_pool)
        thread_pool_close(self->thread_pool);
    batcher_destroy(&self->queue);
    memory_pool_destroy(&self->pool);
    pthread_mutex_destroy(&self->fault_lock);
    sem_destroy(&self->worker_ready);
}
