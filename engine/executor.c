#include "engine/executor.h"

#include "engine/staging.h"
#include "server/config/config.h"

#include <math.h>

/* A batch that fills the device for longer gives way to those that do not. */
#define MAX_URGENT_US 100.0

/* A sleep on the GPU can end hundreds of microseconds late, which counts for little only after this long. */
#define MAX_POLLED_US 10000.0

/* A GPU's answer is worth polling for longer than a client's next request. */
enum { DEVICE_SPINS = 4 };

typedef enum outcome { RAN, OUT_OF_MEMORY, DEVICE_FAILED } outcome;

typedef struct run {
    const executor *executor;
    device *device;
    request **calls; /* NULL where one has completed */
    size_t left;
    op_batch batch;
    uint64_t spin_ns;
    size_t optional_budget; /* see memory_optional_budget */
    memory_block *staged[MEMORY_KIND_COUNT], *spaces[OP_SPACE_COUNT];
    error *err;
} run;

static void complete(const executor *self, request *call) {
    if (self->done.complete)
        self->done.complete(self->done.context, call);
}

static bool supply_spaces(run *state) {
    for (int space = 0; space < OP_SPACE_COUNT; space++) {
        op_memory *memory = &state->batch.memory[space];
        memory_block **block = &state->spaces[space];
        if (memory->wanted <= (*block ? (*block)->bytes : 0))
            continue;
        memory_give_back(state->executor->pool, *block);
        *block =
            memory_take(state->executor->pool, space == OP_PINNED_SCRATCH ? MEMORY_PINNED : MEMORY_DEVICE,
                        memory->wanted, state->err);
        if (!*block)
            return false;
        memory->data = (*block)->data;
    }
    return true;
}

static size_t measure_staging(const run *state, bool with_mirrors, arena *wanted) {
    for (int kind = 0; kind < MEMORY_KIND_COUNT; kind++)
        wanted[kind] = (arena){0};
    for (size_t i = 0; i < state->batch.count; i++)
        staging_measure(state->calls[i], state->executor->pool, with_mirrors, wanted);
    return wanted[MEMORY_DEVICE].used;
}

static bool supply_staging(run *state) {
    arena wanted[MEMORY_KIND_COUNT];
    if (measure_staging(state, true, wanted) > state->optional_budget)
        measure_staging(state, false, wanted);
    for (int kind = 0; kind < MEMORY_KIND_COUNT; kind++) {
        if (wanted[kind].used == 0)
            continue;
        state->staged[kind] =
            memory_take(state->executor->pool, (memory_kind)kind, wanted[kind].used, state->err);
        if (!state->staged[kind])
            return false;
    }
    return true;
}

static size_t measure_workspace(run *state, const op_backend *entry, bool low_memory) {
    for (size_t i = 0; i < state->batch.count; i++)
        state->batch.jobs[i]->low_memory = low_memory;
    for (int space = 0; space < OP_SPACE_COUNT; space++)
        state->batch.memory[space].wanted = 0;
    entry->measure(&state->batch);
    return state->batch.memory[OP_WORKSPACE].wanted;
}

/* False where the requests have to run one by one, so that their last bits do not depend on their company. */
static bool plan_workspace(run *state, const op_backend *entry) {
    size_t ample = measure_workspace(state, entry, state->optional_budget == 0);
    if (state->optional_budget == 0 || ample <= state->optional_budget)
        return true;
    if (ample > measure_workspace(state, entry, true) + state->optional_budget)
        return state->batch.count == 1 || !state->calls[0]->op->routed_by_shape;
    measure_workspace(state, entry, false);
    return true;
}

/* Enqueues nothing unless all the memory is there. */
static bool prepare(run *state, const op_backend *entry) {
    if (!plan_workspace(state, entry) || !supply_spaces(state))
        return false;
    atomic_store(&state->executor->pool->last_workspace, state->batch.memory[OP_WORKSPACE].wanted);
    if (!supply_staging(state))
        return false;
    arena arenas[MEMORY_KIND_COUNT];
    for (int kind = 0; kind < MEMORY_KIND_COUNT; kind++)
        arenas[kind] = (arena){state->staged[kind] ? state->staged[kind]->data : NULL, 0};
    for (size_t i = 0; i < state->batch.count; i++)
        staging_load(state->calls[i], state->device, state->batch.stream, arenas);
    return true;
}

static bool wait_for_stream(run *state) {
    return state->device->table->wait(state->device, state->batch.stream, state->spin_ns, state->err);
}

/* A job that ends in its first slice has not been waited for, and its inputs may still be on their way. */
static bool finish_copies(run *state) {
    for (size_t i = 0; state->batch.slice == 0 && state->staged[MEMORY_DEVICE] && i < state->batch.count; i++)
        if (state->batch.jobs[i]->finished)
            return wait_for_stream(state);
    return true;
}

static void give_back_memory(run *state) {
    for (int kind = 0; kind < MEMORY_KIND_COUNT; kind++) {
        memory_give_back(state->executor->pool, state->staged[kind]);
        state->staged[kind] = NULL;
    }
    for (int space = 0; space < OP_SPACE_COUNT; space++) {
        memory_give_back(state->executor->pool, state->spaces[space]);
        state->spaces[space] = NULL;
    }
}

static bool retire_finished(run *state) {
    for (size_t i = 0; i < state->batch.count; i++) {
        request *call = state->calls[i];
        if (!call || !call->job.finished)
            continue;
        bool succeeded = call->job.err.code == KILN_OK && !op_job_stopped(&call->job);
        if (succeeded && !staging_unload(call, state->device, state->batch.stream, state->spin_ns)) {
            *state->err = call->job.err;
            return false;
        }
        state->calls[i] = NULL;
        state->batch.jobs[i] = NULL;
        /* Before the last answer, since the client's next request may reach another worker at once. */
        if (--state->left == 0)
            give_back_memory(state);
        complete(state->executor, call);
    }
    return true;
}

static outcome run_slices(run *state, const op_backend *entry) {
    if (!prepare(state, entry))
        return OUT_OF_MEMORY;
    for (;; state->batch.slice++) {
        if (state->executor->heartbeat)
            atomic_store_explicit(state->executor->heartbeat, true, memory_order_relaxed);
        entry->run(&state->batch);
        if (!finish_copies(state) || !retire_finished(state))
            return DEVICE_FAILED;
        if (state->left == 0)
            return RAN;
        if (!wait_for_stream(state))
            return DEVICE_FAILED;
        if (!supply_spaces(state))
            return OUT_OF_MEMORY;
    }
}

uint64_t executor_polling_ns(uint64_t spin_ns, double duration_us) {
    bool polls_throughout = spin_ns > 0 && duration_us < MAX_POLLED_US;
    return DEVICE_SPINS * spin_ns + (polls_throughout ? (uint64_t)(1.5e3 * duration_us) : 0);
}

static void choose_stream(run *state) {
    backend where = state->device->backend;
    double cost_us = 0, latency_us = 0;
    for (size_t i = 0; i < state->batch.count; i++) {
        cost_us += state->batch.jobs[i]->cost_us[where];
        latency_us = fmax(latency_us, state->batch.jobs[i]->latency_us[where]);
    }
    state->batch.stream = state->executor->streams[cost_us > MAX_URGENT_US ? STREAM_BULK : STREAM_URGENT];
    state->spin_ns = executor_polling_ns(state->executor->spin_ns, cost_us + latency_us);
}

static outcome attempt(const executor *self, request **calls, size_t count, size_t optional_budget,
                       error *err) {
    op_job *jobs[MAX_BATCH];
    for (size_t i = 0; i < count; i++)
        jobs[i] = &calls[i]->job;
    run state = {
        .executor = self,
        .device = self->pool->device,
        .calls = calls,
        .left = count,
        .batch = {.jobs = jobs, .count = count, .thread_pool = self->thread_pool, .tuner = self->tuner},
        .optional_budget = optional_budget,
        .err = err};
    choose_stream(&state);
    outcome result = run_slices(&state, &calls[0]->op->backends[state.device->backend]);
    give_back_memory(&state);
    return result;
}

bool executor_run(const executor *self, request **calls, size_t count, error *fault) {
    size_t optional_budget = memory_optional_budget(self->pool);
    outcome result = attempt(self, calls, count, optional_budget, fault);
    if (result == OUT_OF_MEMORY && count == 1 && optional_budget > 0) {
        if (fault->code == KILN_OUT_OF_MEMORY) {
            memory_note_shortage(self->pool);
            /* Or the pool would hand out the same large blocks again. */
            memory_trim(self->pool, 0, 0);
        }
        result = attempt(self, calls, count, 0, fault);
    }
    for (size_t i = 0; result != RAN && i < count; i++) {
        if (!calls[i])
            continue;
        /* Alone, only the request that is too much fails. */
        if (result == OUT_OF_MEMORY && count > 1) {
            result = executor_run(self, &calls[i], 1, fault) ? OUT_OF_MEMORY : DEVICE_FAILED;
            continue;
        }
        calls[i]->job.err = *fault;
        complete(self, calls[i]);
    }
    return result != DEVICE_FAILED;
}
