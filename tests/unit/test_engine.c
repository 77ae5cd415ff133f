/* Runs operators through engine/engine.h, with only the engine and the kernels linked. */
#include "engine/engine.h"
#include "tests/support/testing.h"

#include <malloc.h>
#include <sys/mman.h>
#include <unistd.h>

typedef struct named_arg {
    const char *name;
    engine_arg value;
} named_arg;

static engine cpu;
static executor runner;
static engine_call call;

/* A 2x3 image and a 1x2 filter, which takes the difference of neighbours. */
static float image[] = {1, 4, 9, 16, 25, 36}, filter[] = {-1, 1}, copied[4];
static const float differences[] = {3, 5, 9, 11};
static const binding x = {
    .address = (char *)image, .span = sizeof image, .layout = {KILN_F32, 4, {1, 1, 2, 3}, {0, 0, 3, 1}}};
static const binding w = {
    .address = (char *)filter, .span = sizeof filter, .layout = {KILN_F32, 4, {1, 1, 1, 2}, {0, 0, 0, 1}}};

static int open_cpu(void **state) {
    (void)state;
    const engine_options options = {.max_memory = {1 << 26, 1 << 26}, .threads = 2};
    error err;
    return engine_open(&cpu, device_open_cpu(), &options, &err) && executor_open(&runner, &cpu, &err) ? 0
                                                                                                      : -1;
}

static int close_cpu(void **state) {
    (void)state;
    executor_close(&runner);
    engine_close(&cpu);
    return cpu.memory.allocations == cpu.memory.frees ? 0 : -1;
}

/* `extra` takes the place of the argument of its name. */
static bool plan_conv(named_arg extra) {
    const named_arg args[] = {{"x", {ARG_TENSOR, .tensor = &x}}, {"w", {ARG_TENSOR, .tensor = &w}}, extra};
    const op *method = engine_find_op("conv2d", strlen("conv2d"));
    engine_call_init(&call, method, 1 << 20);
    for (size_t i = 0; i < method->param_count + ENGINE_COMMON_PARAMS; i++) {
        const engine_arg *given = NULL;
        for (size_t j = 0; j < COUNT_OF(args); j++)
            if (strcmp(args[j].name, engine_param(method, i)->name) == 0)
                given = &args[j].value;
        if (!engine_set_arg(&call, i, given))
            return false;
    }
    return engine_plan(&call);
}

static void run(void) {
    error fault;
    assert_true(engine_finish_call(&call));
    assert_true(executor_run(&runner, &(engine_call *){&call}, 1, &fault));
    assert_true(call.succeeded);
}

static void copy_first_result(engine_call *done, staged_results *results) {
    assert_int_equal(call_result_bytes(done, 0), sizeof copied);
    engine_copy_result(results, 0, copied);
}

TEST(an_inline_result_is_copied_out) {
    assert_true(plan_conv((named_arg){"timeout_ms", {ARG_INT, .integer = 2}}));
    assert_int_equal(call.timeout_ns, 2000000);
    call.take_results = copy_first_result;
    run();
    assert_memory_equal(copied, differences, sizeof differences);
}

TEST(a_result_is_written_to_the_callers_memory) {
    float y[4] = {0};
    region own = {.base = (char *)y, .size = sizeof y, .writable = true};
    assert_true(plan_conv((named_arg){"backend", {ARG_STRING, .text = "cpu", .length = 3}}));
    assert_int_equal(call.asked_backend, BACKEND_CPU);
    const binding place = {
        .region = &own, .address = own.base, .layout = {KILN_F32, 4, {1, 1, 2, 2}, {0, 0, 2, 1}}};
    assert_true(engine_set_output(&call, 0, &place));
    run();
    assert_memory_equal(y, differences, sizeof differences);
}

TEST(a_bad_argument_gets_the_daemons_message) {
    static const engine_arg pair[] = {{ARG_INT, .integer = 1}, {ARG_FLOAT, .real = 2.5}};
    static const struct {
        named_arg arg;
        const char *message;
    } cases[] = {
        {{"groups", {ARG_BOOL, .integer = 1}}, "groups: found true, expected an integer from 1 to 1e+08"},
        {{"groups", {ARG_HUGE_INT, .integer = -1}}, "groups: found 18446744073709551615, expected"},
        {{"groups", {ARG_TENSOR, .tensor = &w}}, "groups: found a tensor of shape [1, 1, 1, 2], expected"},
        {{"stride", {ARG_PAIR, .pair = pair}}, "stride: found [1, the float 2.5], expected"},
        {{"w", {ARG_INT, .integer = 0}}, "w: found 0, expected a tensor"},
        {{"backend", {ARG_STRING, .text = "cpu", .length = 2}},
         "backend: found the string \"cp\", expected \"cpu\" or \"cuda\""},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_false(plan_conv(cases[i].arg));
        assert_int_equal(call.job.err.code, KILN_BAD_ARGUMENT);
        assert_contains(call.job.err.message, cases[i].message);
    }
    assert_null(engine_find_op("conv2d", 4));
}

/* The thresholds make malloc keep what is freed, as it does in the daemon. */
TEST(a_trimmed_block_is_no_longer_resident) {
    enum { BYTES = 1 << 20 };
    mallopt(M_MMAP_THRESHOLD, 16 * BYTES);
    mallopt(M_TRIM_THRESHOLD, 32 * BYTES);
    error err;
    memory_block *block = memory_take(&cpu.memory, MEMORY_DEVICE, BYTES, &err);
    assert_non_null(block);
    char *middle = (char *)memset(block->data, 1, BYTES) + BYTES / 2;
    void *page = middle - (uintptr_t)middle % (uintptr_t)getpagesize();
    unsigned char before = 0, after = 1;
    assert_int_equal(mincore(page, 1, &before), 0);
    memory_give_back(&cpu.memory, &block);
    memory_trim(&cpu.memory, 0, 0);
    const bool is_mapped = mincore(page, 1, &after) == 0;
    assert_true(before & 1);
    assert_false(is_mapped && (after & 1));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_inline_result_is_copied_out),
        cmocka_unit_test(a_result_is_written_to_the_callers_memory),
        cmocka_unit_test(a_bad_argument_gets_the_daemons_message),
        cmocka_unit_test(a_trimmed_block_is_no_longer_resident),
    };
    return cmocka_run_group_tests(tests, open_cpu, close_cpu);
}
