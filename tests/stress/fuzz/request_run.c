/* Runs a valid request on the CPU twice, over different leftovers. The results must be the same, or else they
 * could show another client's data. Each tensor has a block of its own, so that ASan guards its ends. */
#include "engine/engine.h"
#include "tests/stress/fuzz/fuzz.h"
#include "tests/stress/fuzz/request.h"

#include <stdlib.h>

#define MAX_US 200.0
enum { MAX_BYTES = 4 << 20 };

typedef struct trial {
    engine_call call;
    op_memory memory[OP_SPACE_COUNT];
    uint8_t leftover;
} trial;

static void run_tasks(const op_thread_pool *thread_pool, size_t tasks, op_task *task, void *context) {
    for (size_t i = 0; i < tasks; i++)
        task(context, i, (unsigned)(i % thread_pool->threads));
}

static void *dirty_block(size_t bytes, uint8_t leftover) {
    void *block;
    REQUIRE(posix_memalign(&block, 128, bytes) == 0);
    return memset(block, leftover, bytes);
}

static bool is_written_over(const engine_call *call, size_t input, size_t output) {
    return call->overwrites_input && call->job.outputs[output].may_replace == &call->job.args[input] &&
           call->outputs[output].address == call->inputs[input].address;
}

static void place_tensors(trial *run, const engine_call *planned) {
    op_job *job = &run->call.job;
    for (size_t i = 0; i < planned->op->param_count; i++)
        if (job->args[i].is_tensor)
            job->args[i].tensor.data = exact_copy(planned->inputs[i].address, planned->inputs[i].span);
    for (size_t i = 0; i < planned->op->result_count; i++) {
        const binding *bound = &planned->outputs[i];
        job->outputs[i].tensor = (op_tensor){bound->layout, dirty_block(bound->span, run->leftover)};
        for (size_t input = 0; input < planned->op->param_count; input++) {
            if (!is_written_over(planned, input, i))
                continue;
            free(job->outputs[i].tensor.data);
            job->outputs[i].tensor.data = job->args[input].tensor.data;
        }
    }
}

/* Returns false if the job wants more memory than a tiny request should. */
static bool run_to_the_end(trial *run, cpu_level level) {
    const op_backend *cpu = &run->call.op->backends[BACKEND_CPU];
    op_job *job = &run->call.job;
    op_thread_pool thread_pool = {.threads = 2, .level = level, .run = run_tasks};
    op_batch batch = {.jobs = &job, .count = 1, .thread_pool = &thread_pool};
    for (cpu->measure(&batch); !job->finished; batch.slice++) {
        for (int space = 0; space < OP_SPACE_COUNT; space++) {
            op_memory *memory = &batch.memory[space];
            if (memory->wanted > MAX_BYTES)
                return false;
            if (memory->wanted <= run->memory[space].wanted)
                continue;
            free(memory->data);
            memory->data = dirty_block(memory->wanted, run->leftover);
            run->memory[space] = *memory;
        }
        cpu->run(&batch);
    }
    if (job->err.code == KILN_OK)
        engine_results_fit(&run->call);
    return true;
}

static void compare_elements(const layout *tensor, int axis, const char *a, const char *b) {
    size_t size = dtype_size(tensor->dtype);
    if (axis == tensor->rank) {
        REQUIRE(memcmp(a, b, size) == 0);
        return;
    }
    for (int64_t i = 0; i < tensor->shape[axis]; i++) {
        size_t offset = (size_t)(i * tensor->strides[axis]) * size;
        compare_elements(tensor, axis + 1, a + offset, b + offset);
    }
}

static void compare(const op_job *a, const op_job *b) {
    REQUIRE(a->err.code == b->err.code);
    if (a->err.code != KILN_OK) {
        require_clean_error(&a->err);
        REQUIRE(a->err.code == KILN_BAD_ARGUMENT || a->err.code == KILN_TOO_LARGE);
        REQUIRE(strcmp(a->err.message, b->err.message) == 0);
        return;
    }
    for (size_t i = 0; i < OP_MAX_RESULTS; i++) {
        if (!a->outputs[i].produced)
            continue;
        layout written = a->outputs[i].tensor.layout;
        written.shape[0] = a->outputs[i].rows;
        REQUIRE(a->outputs[i].rows >= 0 && a->outputs[i].rows == b->outputs[i].rows);
        if (layout_elements(&written) > 0)
            compare_elements(&written, 0, a->outputs[i].tensor.data, b->outputs[i].tensor.data);
    }
}

static void check_inputs_and_free(trial *run, const engine_call *planned) {
    op_job *job = &run->call.job;
    for (size_t input = 0; input < planned->op->param_count; input++) {
        const binding *bound = &planned->inputs[input];
        bool replaced = false;
        for (size_t i = 0; i < planned->op->result_count; i++)
            replaced |= is_written_over(planned, input, i);
        if (replaced)
            continue;
        REQUIRE(bound->span == 0 || memcmp(job->args[input].tensor.data, bound->address, bound->span) == 0);
        free(job->args[input].tensor.data);
    }
    for (size_t i = 0; i < planned->op->result_count; i++)
        free(job->outputs[i].tensor.data);
    for (int space = 0; space < OP_SPACE_COUNT; space++)
        free(run->memory[space].data);
}

void request_run_if_tiny(const engine_call *call, cpu_level level) {
    if (call->job.worst_cpu_us > MAX_US)
        return;
    trial runs[] = {{.call = *call, .leftover = 0x3c}, {.call = *call, .leftover = 0xff}};
    place_tensors(&runs[0], call);
    place_tensors(&runs[1], call);
    if (run_to_the_end(&runs[0], level) && run_to_the_end(&runs[1], level))
        compare(&runs[0].call.job, &runs[1].call.job);
    check_inputs_and_free(&runs[0], call);
    check_inputs_and_free(&runs[1], call);
}
