#include "server/sched/worker_pool.h"

#include "proto/clock.h"

#include <stdlib.h>

#define KEPT_WHEN_IDLE_BYTES ((size_t)64 << 20)

/* The CPU runs a batch's requests one after another, so a batch there costs no more than one wake-up. */
#define CPU_BATCH_US 70.0

static void record_fault(worker_pool *self, const error *fault) {
    pthread_mutex_lock(&self->fault_lock);
    if (!atomic_load(&self->failed)) {
        self->fault = *fault;
        atomic_store(&self->failed, true);
    }
    pthread_mutex_unlock(&self->fault_lock);
}

static void on_call_done(void *context, engine_call *call) {
    worker_pool *self = context;
    self->done.complete(self->done.context, CONTAINER_OF(call, request, call));
}

/* Completes the requests that are stopped, late or on a failed device, and returns how many are left. */
static size_t keep_runnable(worker_pool *self, request **batch, size_t count) {
    size_t left = 0;
    uint64_t now = now_ns();
    for (size_t i = 0; i < count; i++) {
        op_job *job = &batch[i]->call.job;
        if (atomic_load(&self->failed))
            job->err = self->fault;
        if (job->err.code == KILN_OK && !op_job_stopped(job) && now < batch[i]->deadline_ns)
            batch[left++] = batch[i];
        else
            self->done.complete(self->done.context, batch[i]);
    }
    return left;
}

/* Health probes run like any request, but the counters leave them out. */
static void run_batch(worker_pool *self, const executor *runner, request **batch, size_t count) {
    engine_call *calls[MAX_BATCH];
    uint64_t now = now_ns();
    size_t counted = 0;
    request *first = NULL;
    for (size_t i = 0; i < count; i++) {
        calls[i] = &batch[i]->call;
        calls[i]->job.heartbeat = runner->heartbeat;
        batch[i]->started_ns = now;
        if (!batch[i]->is_health_probe && counted++ == 0)
            first = batch[i];
    }
    if (first) {
        first->batch_size = counted;
        atomic_fetch_add(&self->batches, 1);
        atomic_fetch_add(&self->requests, counted);
    }
    error fault;
    if (count > 0 && !executor_run(runner, calls, count, &fault))
        record_fault(self, &fault);
}

static void serve(worker *own, const executor *runner) {
    worker_pool *self = own->pool;
    request *batch[MAX_BATCH];
    batch_ticket ticket = {0};
    for (uint64_t trim_ns = NEVER; !ticket.closed;) {
        ticket = batcher_take(&self->queue, ticket, batch, trim_ns);
        atomic_store_explicit(&own->heartbeat, true, memory_order_relaxed);
        atomic_store_explicit(&own->busy, true, memory_order_release);
        run_batch(self, runner, batch, keep_runnable(self, batch, ticket.count));
        uint64_t now = now_ns();
        if (now >= trim_ns)
            trim_ns = memory_trim(&self->engine.memory, KEPT_WHEN_IDLE_BYTES, self->idle_ns);
        else if (ticket.count > 0 && trim_ns == NEVER)
            trim_ns = now + self->idle_ns;
        atomic_store_explicit(&own->busy, false, memory_order_release);
    }
}

size_t worker_pool_count_hung(worker_pool *self, uint64_t now, uint64_t limit_ns) {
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
    worker_pool *self = own->pool;
    bool is_cpu = self->engine.device->backend == BACKEND_CPU;
    pthread_setname_np(pthread_self(), is_cpu ? "kiln-cpu" : "kiln-stream");
    executor runner;
    error err;
    bool opened = executor_open(&runner, &self->engine, &err);
    runner.heartbeat = &own->heartbeat;
    runner.on_done = on_call_done;
    runner.context = self;
    /* The kernels and the memory pool belong to the device, so one worker warms them up for all. */
    if (!opened || (!is_cpu && own == self->workers && !executor_warm_up(&runner, &err)))
        record_fault(self, &err);
    sem_post(&self->worker_ready);
    if (opened) {
        serve(own, &runner);
        executor_close(&runner);
    }
    return NULL;
}

static bool start_workers(worker_pool *self, size_t count, error *err) {
    self->workers = calloc(count, sizeof *self->workers);
    while (self->worker_count < count) {
        worker *added = self->workers ? &self->workers[self->worker_count] : NULL;
        if (added)
            added->pool = self;
        if (!added || pthread_create(&added->thread, NULL, work, added) != 0)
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

bool worker_pool_start(worker_pool *self, device *target, const op_tuner *tuner, const config *settings,
                       completion done, error *err) {
    bool is_cpu = target->backend == BACKEND_CPU;
    uint64_t own_memory = is_cpu ? settings->max_host_memory : settings->max_gpu_memory;
    const engine_options options = {
        .max_memory = {[MEMORY_DEVICE] = own_memory ? own_memory : UINT64_MAX,
                       [MEMORY_PINNED] = is_cpu ? settings->max_host_memory : settings->max_pinned_memory},
        .threads = is_cpu ? (unsigned)settings->threads : 1,
        .cpu_level = settings->cpu_level,
        .spin_ns = settings->spin_us * MICROSECOND_NS,
        .tuner = tuner};
    *self = (worker_pool){
        .done = done, .idle_ns = settings->idle_ms * MILLISECOND_NS, .fault_lock = PTHREAD_MUTEX_INITIALIZER};
    if (!engine_open(&self->engine, target, &options, err))
        return false;
    /* The CPU has a spare worker for each lower tier, so that short requests get past long ones. */
    size_t workers = is_cpu ? settings->threads + TIER_COUNT - 1 : settings->streams;
    batcher_init(&self->queue, &(batcher_rules){.backend = target->backend,
                                                .max_batch = settings->max_batch,
                                                .full_us = is_cpu ? CPU_BATCH_US : BATCH_BUDGET_US,
                                                .workers = workers,
                                                .spin_ns = options.spin_ns,
                                                .on_expected = done.on_expected,
                                                .context = done.context});
    sem_init(&self->worker_ready, 0, 0);
    if (start_workers(self, workers, err))
        return true;
    worker_pool_stop(self);
    return false;
}

void worker_pool_run_here(worker_pool *self, request *req) {
    const op_thread_pool alone = {.threads = 1, .level = self->engine.options.cpu_level};
    run_batch(self, &(executor){.engine = &self->engine, .thread_pool = &alone}, &req, 1);
}

void worker_pool_stop(worker_pool *self) {
    batcher_close(&self->queue);
    for (size_t i = 0; i < self->worker_count; i++)
        pthread_join(self->workers[i].thread, NULL);
    free(self->workers);
    engine_close(&self->engine);
    sem_destroy(&self->worker_ready);
}
