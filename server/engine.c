#include "server/engine.h"

#include "server/clock.h"
#include "server/team.h"
#include "server/warm_up.h"

#include <stdlib.h>

#define IDLE_BEFORE_TRIM_NS UINT64_C(10000000000)
#define KEPT_WHEN_IDLE_BYTES ((size_t)64 << 20)

/* The CPU runs a batch's requests in turn, so it joins only as many as take the time of one wake-up. */
#define CPU_BATCH_US 70.0

/* A GPU's answer is worth polling for longer than a client's next request. */
enum { DEVICE_SPINS = 4 };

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

static void run_batch(engine *self, const executor *stream, request **calls, size_t count) {
    count = weed_out(self, calls, count);
    if (count == 0)
        return;
    atomic_fetch_add(&self->batches, 1);
    atomic_fetch_add(&self->requests, count);
    error fault;
    if (!executor_run(stream, calls, count, &fault))
        record_fault(self, &fault);
}

static void serve(engine *self, const executor *stream) {
    request *calls[MAX_BATCH];
    batch_ticket ticket = {0};
    uint64_t batches_seen = 0;
    while (!ticket.closed) {
        ticket =
            batcher_take(&self->queue, ticket, calls, ticket.count ? now_ns() + IDLE_BEFORE_TRIM_NS : NEVER);
        if (ticket.count > 0) {
            run_batch(self, stream, calls, ticket.count);
            batches_seen = atomic_load(&self->batches);
        } else if (batches_seen == atomic_load(&self->batches)) {
            memory_trim(&self->pool, KEPT_WHEN_IDLE_BYTES);
        }
    }
}

static void *work(void *argument) {
    engine *self = argument;
    device *target = self->device;
    executor stream = {
        .pool = &self->pool, .team = self->team, .spin_ns = DEVICE_SPINS * self->spin_ns, .done = self->done};
    error err;
    pthread_setname_np(pthread_self(), target->backend == BACKEND_CPU ? "kiln-cpu" : "kiln-stream");
    stream_priority opened = 0;
    while (opened < STREAM_PRIORITY_COUNT &&
           target->table->open_stream(target, opened, &stream.streams[opened], &err))
        opened++;
    if (opened < STREAM_PRIORITY_COUNT || (target->backend != BACKEND_CPU && !warm_up(&stream, &err)))
        record_fault(self, &err);
    sem_post(&self->worker_ready);
    serve(self, &stream);
    while (opened > 0)
        target->table->close_stream(target, stream.streams[--opened]);
    return NULL;
}

static bool start_workers(engine *self, size_t count, error *err) {
    while (self->worker_count < count) {
        if (!self->workers || !self->team ||
            pthread_create(&self->workers[self->worker_count], NULL, work, self) != 0)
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

bool engine_start(engine *self, device *target, const config *settings, completion done, error *err) {
    /* The CPU has workers to spare, so that short requests get past long ones on all its threads. */
    bool is_cpu = target->backend == BACKEND_CPU;
    size_t workers = is_cpu ? settings->threads + TIER_COUNT - 1 : settings->streams;
    *self = (engine){.device = target, .done = done, .spin_ns = settings->spin_us * 1000};
    memory_pool_init(&self->pool, target);
    batcher_init(&self->queue, &(batcher_rules){.backend = target->backend,
                                                .max_batch = settings->max_batch,
                                                .full_us = is_cpu ? CPU_BATCH_US : BATCH_BUDGET_US,
                                                .workers = workers,
                                                .spin_ns = self->spin_ns,
                                                .on_expected = done.expect,
                                                .context = done.context});
    sem_init(&self->worker_ready, 0, 0);
    pthread_mutex_init(&self->fault_lock, NULL);
    self->team = team_open(is_cpu ? (unsigned)settings->threads : 1, settings->cpu_level);
    self->workers = calloc(workers, sizeof *self->workers);
    if (start_workers(self, workers, err))
        return true;
    engine_stop(self);
    return false;
}

void engine_submit(engine *self, request *call) {
    batcher_push(&self->queue, call);
}

void engine_run_here(engine *self, request *call) {
    const op_team alone = {.lanes = 1, .level = self->team->level};
    error fault;
    atomic_fetch_add(&self->requests, 1);
    executor_run(&(executor){.pool = &self->pool, .team = &alone}, &call, 1, &fault);
}

void engine_stop(engine *self) {
    batcher_close(&self->queue);
    for (size_t i = 0; i < self->worker_count; i++)
        pthread_join(self->workers[i], NULL);
    free(self->workers);
    if (self->team)
        team_close(self->team);
    batcher_destroy(&self->queue);
    memory_pool_destroy(&self->pool);
    pthread_mutex_destroy(&self->fault_lock);
    sem_destroy(&self->worker_ready);
}
