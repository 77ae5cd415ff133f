/* The batcher, the worker pool and the memory pool, with a mock in place of the GPU. */
#include "server/sched/worker_pool.h"
#include "tests/support/mock_gpu.h"
#include "tests/support/testing.h"
#include "tests/unit/probe_op.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

enum { MAX_PROBES = 256, MEBIBYTE = 1 << 20 };

#define SHORT_US 1.0
#define LONG_US (2 * SHORT_REQUEST_US)

static worker_pool gpu;
static probe *probes[MAX_PROBES];
static size_t probe_count;

static bool try_start(uint64_t streams, uint64_t max_batch, error *err) {
    config settings = config_defaults();
    settings.streams = streams;
    settings.max_batch = max_batch;
    return worker_pool_start(&gpu, device_list_gpus(&(size_t){0}, err), NULL, &settings,
                             (completion){.complete = probe_complete, .context = &gpu.engine.memory}, err);
}

static void start(uint64_t streams, uint64_t max_batch) {
    error err;
    assert_true(try_start(streams, max_batch, &err));
    assert_int_equal(mock_gpu.live_streams, streams * STREAM_PRIORITY_COUNT);
}

static int stop(void **state) {
    (void)state;
    for (size_t i = 0; i < probe_count; i++)
        probes[i]->held = false;
    worker_pool_stop(&gpu);
    while (probe_count > 0)
        probe_free(probes[--probe_count]);
    bool clean = mock_gpu.live_allocations == 0 && mock_gpu.live_streams == 0 &&
                 gpu.engine.memory.allocations == gpu.engine.memory.frees;
    mock_gpu = (mock_gpu_state){0};
    return clean ? 0 : -1;
}

static void await(const atomic_bool *flag) {
    for (int tries = 0; !*flag; tries++) {
        assert_true(tries < 300000);
        usleep(100);
    }
}

static probe *create(int64_t count, double cost_us) {
    return probes[probe_count++] = probe_create(count, cost_us);
}

static probe *submit(probe *one) {
    assert_int_equal(batcher_push(&gpu.queue, (request *[]){&one->request}, 1), 1);
    return one;
}

static probe *occupy_a_stream(double cost_us) {
    probe *one = create(1, cost_us);
    one->held = true;
    await(&submit(one)->running);
    return one;
}

static void expect_answer(probe *one, size_t batch_size) {
    await(&one->completed);
    assert_true(probe_was_answered(one));
    assert_int_equal(one->batch_size, batch_size);
}

static void expect_error(probe *one, kiln_status code) {
    await(&one->completed);
    assert_false(one->request.call.succeeded);
    assert_int_equal(one->request.call.job.err.code, code);
}

TEST(idle_streams_take_requests_one_by_one) {
    start(3, 64);
    probe *first = occupy_a_stream(SHORT_US), *second = occupy_a_stream(SHORT_US),
          *third = submit(create(5, SHORT_US));
    expect_answer(third, 1);
    assert_true(first->stream != second->stream && third->stream != first->stream &&
                third->stream != second->stream);
}

TEST(a_backlog_is_merged_up_to_the_limit) {
    start(1, 8);
    probe *blocker = occupy_a_stream(SHORT_US);
    for (int i = 1; i <= 11; i++)
        submit(create(i, SHORT_US));
    blocker->held = false;
    for (size_t i = 1; i <= 11; i++)
        expect_answer(probes[i], i <= 8 ? 8 : 3);
    assert_int_equal(gpu.batches, 3);
    assert_int_equal(gpu.requests, 12);
}

TEST(a_batch_keeps_to_one_key_and_to_its_budget) {
    static const struct {
        uint64_t key;
        double share;
        size_t batch_size;
    } queued[] = {{0, 0.4, 3}, {1, 0.1, 2}, {0, 0.4, 3}, {0, 0.4, 1}, {0, 2, 1}, {1, 0.1, 2}, {0, 0.1, 3}};
    start(1, 64);
    probe *blocker = occupy_a_stream(SHORT_US);
    for (size_t i = 0; i < COUNT_OF(queued); i++) {
        probe *one = create(3, queued[i].share * SHORT_REQUEST_US);
        one->request.call.job.batch_key = queued[i].key;
        submit(one);
    }
    blocker->held = false;
    for (size_t i = 0; i < COUNT_OF(queued); i++)
        expect_answer(probes[1 + i], queued[i].batch_size);
}

/* Ticks as the loop would, with a clock that runs ahead, until the flag is set. */
static void tick_until(const atomic_bool *flag) {
    for (uint64_t ticks = 1; !*flag; ticks++) {
        assert_true(ticks < 100000);
        batcher_tick(&gpu.queue, now_ns() + ticks * TICK_MS * MILLISECOND_NS);
        usleep(300);
    }
}

TEST(a_request_does_not_wait_for_much_longer_ones) {
    start(3, 64);
    occupy_a_stream(LONG_US * TIER_RATIO);
    occupy_a_stream(LONG_US * TIER_RATIO);
    probe *third = submit(create(1, LONG_US * TIER_RATIO)), *shorter = submit(create(1, LONG_US));
    expect_answer(submit(create(1, SHORT_US)), 1);
    tick_until(&shorter->completed);
    expect_answer(shorter, 1);
    assert_false(third->running);
    probes[0]->held = false;
    expect_answer(third, 1);
}

TEST(a_short_request_that_runs_on_makes_way) {
    start(1, 1);
    probe *heavy = occupy_a_stream(SHORT_US), *light = submit(create(1, SHORT_US));
    tick_until(&light->completed);
    expect_answer(light, 1);
    assert_false(heavy->completed);
    heavy->held = false;
    tick_until(&heavy->completed);
    expect_answer(heavy, 1);
}

TEST(a_request_that_passes_no_checkpoint_holds_up_only_its_own_connection) {
    start(1, 64);
    probe *heavy = create(1, SHORT_US), *own = create(1, SHORT_US), *other = create(1, SHORT_US);
    heavy->held = heavy->is_deaf = true;
    await(&submit(heavy)->running);
    other->request.path.keys[FLOW_CONNECTION] = 1;
    submit(own);
    tick_until(&submit(other)->completed);
    expect_answer(other, 1);
    assert_false(own->running);
}

TEST(a_batch_that_runs_on_is_recalled_and_its_requests_run_alone) {
    start(1, 64);
    probe *blocker = occupy_a_stream(SHORT_US), *pair[2];
    for (size_t i = 0; i < COUNT_OF(pair); i++) {
        pair[i] = create(1, SHORT_US);
        pair[i]->held = true;
        submit(pair[i]);
    }
    blocker->held = false;
    await(&pair[1]->running);
    tick_until(&pair[1]->completed);
    for (size_t i = 0; i < COUNT_OF(pair); i++) {
        expect_error(pair[i], KILN_OK);
        pair[i]->completed = pair[i]->held = false;
    }
    for (size_t i = 0; i < COUNT_OF(pair); i++)
        assert_true(batcher_rerun(&gpu.queue, &pair[i]->request));
    for (size_t i = 0; i < COUNT_OF(pair); i++)
        expect_answer(pair[i], 1);
}

TEST(a_request_that_finds_the_memory_held_by_paused_work_waits_for_it) {
    start(2, 1);
    probe *first = create(1, LONG_US), *second = create(1, LONG_US);
    first->request.call.job.args[PROBE_WORKSPACE].integer = (int64_t)8 * MEBIBYTE;
    second->request.call.job.args[PROBE_WORKSPACE].integer = (int64_t)8 * MEBIBYTE;
    second->request.path.keys[FLOW_PROCESS] = 1;
    first->held = true;
    await(&submit(first)->running);
    mock_gpu.largest_allocation = MEBIBYTE;
    tick_until(&submit(second)->completed);
    expect_error(second, KILN_OUT_OF_MEMORY);
    second->completed = false;
    assert_true(batcher_rerun(&gpu.queue, &second->request));
    first->held = false;
    tick_until(&second->completed);
    expect_answer(first, 1);
    expect_answer(second, 1);
}

TEST(a_newcomer_goes_before_a_backlog) {
    start(1, 1);
    probe *blocker = occupy_a_stream(SHORT_US), *backlog[4], *newcomer = create(1, SHORT_US);
    for (size_t i = 0; i < COUNT_OF(backlog); i++) {
        backlog[i] = create(1, SHORT_US);
        backlog[i]->request.path.keys[FLOW_CONNECTION] = 1;
        backlog[i]->held = i > 0;
        submit(backlog[i]);
    }
    newcomer->request.path.keys[FLOW_CONNECTION] = 2;
    submit(newcomer);
    blocker->held = false;
    expect_answer(newcomer, 1);
    assert_true(backlog[0]->completed);
    await(&backlog[1]->running);
    assert_false(backlog[2]->running);
}

TEST(withdrawn_requests_cost_their_client_no_virtual_time) {
    start(1, 1);
    probe *blocker = occupy_a_stream(SHORT_US), *last = NULL;
    for (int i = 0; i < 8; i++) {
        last = create(1, SHORT_US);
        last->request.path.keys[FLOW_CONNECTION] = i < 3 ? 1 : 2;
        last->held = i == 1;
        submit(last);
        if (i >= 3 && i < 7)
            assert_true(batcher_withdraw(&gpu.queue, &last->request));
    }
    blocker->held = false;
    expect_answer(last, 1);
}

TEST(a_longer_request_does_not_wait_for_a_backlog_of_shorter_ones) {
    start(1, 1);
    probe *blocker = occupy_a_stream(SHORT_US), *shorter = create(1, SHORT_US);
    shorter->held = true;
    submit(shorter);
    probe *longer = submit(create(1, LONG_US));
    blocker->held = false;
    expect_answer(longer, 1);
}

TEST(long_requests_leave_a_stream_free) {
    start(2, 64);
    probe *first = occupy_a_stream(LONG_US), *second = submit(create(1, LONG_US));
    expect_answer(submit(create(1, SHORT_US)), 1);
    assert_false(second->running);
    first->held = false;
    expect_answer(second, 1);
}

TEST(a_request_is_answered_while_another_in_its_batch_goes_on) {
    start(1, 64);
    probe *blocker = occupy_a_stream(SHORT_US), *slow = create(1, SHORT_US);
    slow->held = true;
    submit(slow);
    probe *quick = submit(create(1, SHORT_US));
    blocker->held = false;
    expect_answer(quick, 2);
    assert_false(slow->completed);
    atomic_store(&slow->request.call.job.stop, true);
    expect_error(slow, KILN_OK);
}

TEST(withdrawn_and_late_requests_never_run) {
    start(1, 64);
    probe *blocker = occupy_a_stream(SHORT_US), *withdrawn = submit(create(1, SHORT_US)),
          *late = create(1, SHORT_US);
    late->request.deadline_ns = 1;
    submit(late);
    probe *wanted = submit(create(1, SHORT_US));
    assert_true(batcher_withdraw(&gpu.queue, &withdrawn->request));
    assert_false(batcher_withdraw(&gpu.queue, &blocker->request));
    blocker->held = false;
    expect_answer(wanted, 1);
    expect_error(late, KILN_OK);
    assert_false(late->running || withdrawn->running || withdrawn->completed);
}

static void check_memory_failure(int space, int64_t bytes, kiln_status code) {
    probe *blocker = occupy_a_stream(SHORT_US), *before = submit(create(4, SHORT_US)),
          *greedy = create(4, SHORT_US);
    greedy->request.call.job.args[space].integer = bytes;
    submit(greedy);
    probe *after = submit(create(4, SHORT_US));
    blocker->held = false;
    expect_error(greedy, code);
    expect_answer(before, 1);
    expect_answer(after, 1);
}

TEST(a_request_without_memory_fails_alone) {
    start(1, 64);
    mock_gpu.largest_allocation = MEBIBYTE;
    check_memory_failure(PROBE_WORKSPACE, INT64_C(2) * MEBIBYTE, KILN_OUT_OF_MEMORY);
    check_memory_failure(PROBE_OVERFLOW, INT64_C(2) * MEBIBYTE, KILN_OUT_OF_MEMORY);
    check_memory_failure(PROBE_WORKSPACE, INT64_C(1) << 50, KILN_TOO_LARGE);
}

TEST(steady_traffic_allocates_nothing) {
    start(1, 64);
    uint64_t warm = 0;
    for (int i = 0; i < 100; i++) {
        probe *one = create(1000 + i, SHORT_US);
        one->request.call.job.args[PROBE_WORKSPACE].integer = 3 * MEBIBYTE + 1000 * i;
        one->request.call.job.args[PROBE_OVERFLOW].integer = 5000 + i;
        expect_answer(submit(one), 1);
        warm = i == 0 ? gpu.engine.memory.allocations : warm;
    }
    assert_int_equal(warm, 3);
    assert_int_equal(gpu.engine.memory.allocations, warm);
}

/* Or a client that waits for each answer could still make another stream allocate. */
TEST(memory_is_back_in_the_pool_before_the_last_answer) {
    start(2, 64);
    probe *one = create(1, SHORT_US);
    one->request.call.job.args[PROBE_WORKSPACE].integer = MEBIBYTE;
    expect_answer(submit(one), 1);
    assert_true(gpu.engine.memory.max_in_use >= MEBIBYTE);
    assert_int_equal(one->bytes_in_use_when_completed, 0);
}

TEST(large_inline_tensors_are_copied_by_the_device) {
    start(1, 64);
    expect_answer(submit(create(1000, SHORT_US)), 1);
    assert_int_equal(mock_gpu.copies, 0);
    expect_answer(submit(create(INT64_C(2) * MEBIBYTE, SHORT_US)), 1);
    assert_int_equal(mock_gpu.copies, 2);
}

TEST(a_request_that_ends_at_once_still_waits_for_its_copies) {
    start(1, 64);
    probe *one = create(MEBIBYTE, SHORT_US);
    one->gives_up_at_once = true;
    expect_error(submit(one), KILN_OK);
    assert_int_equal(mock_gpu.copies, 1);
    assert_int_equal(mock_gpu.copies_since_wait, 0);
}

TEST(regions_cannot_take_the_pools_pinned_memory) {
    start(1, 64);
    size_t reserved = 0;
    while (memory_reserve_pin(&gpu.engine.memory, MEBIBYTE / 8))
        reserved += MEBIBYTE / 8;
    expect_answer(submit(create(1000, SHORT_US)), 1);
    memory_unreserve(&gpu.engine.memory, MEMORY_PINNED, reserved);
}

static void copy_within_a_region(int64_t count, int expected_pins) {
    size_t bytes = (size_t)count * sizeof(int32_t), size = (size_t)64 * MEBIBYTE;
    int descriptor = memfd_create("test", MFD_ALLOW_SEALING);
    assert_true(ftruncate(descriptor, (off_t)size) == 0 &&
                fcntl(descriptor, F_ADD_SEALS, F_SEAL_SHRINK) == 0);
    region shared;
    error err;
    assert_true(region_open(&shared, descriptor, size, &err));
    close(descriptor);

    probe *one = create(count, SHORT_US);
    binding *input = &one->request.call.inputs[PROBE_INPUT], *output = &one->request.call.outputs[0];
    input->region = output->region = &shared;
    input->address = memcpy(shared.base + 4, one->values, bytes);
    output->address = shared.base + size / 2;
    await(&submit(one)->completed);
    assert_memory_equal(output->address, one->values, bytes);
    assert_int_equal(mock_gpu.live_pins, expected_pins);
    region_close(&shared);
    assert_int_equal(mock_gpu.live_pins, 0);
}

TEST(only_the_used_parts_of_a_region_are_pinned) {
    start(1, 64);
    copy_within_a_region(1000, 2);
    assert_int_equal(gpu.engine.memory.allocations, 0);
}

TEST(a_region_that_cannot_be_pinned_is_copied) {
    start(1, 64);
    mock_gpu.pins_fail = true;
    copy_within_a_region(1000, 0);
    copy_within_a_region(INT64_C(2) * MEBIBYTE, 0);
}

TEST(after_a_device_fault_every_request_gets_it) {
    start(1, 64);
    probe *running = occupy_a_stream(SHORT_US), *waiting = submit(create(1, SHORT_US));
    mock_gpu.waits_fail = true;
    expect_error(running, KILN_DEVICE);
    expect_error(waiting, KILN_DEVICE);
    assert_false(waiting->running);
}

TEST(a_device_that_cannot_start_says_why) {
    error err;
    mock_gpu.streams_fail = true;
    assert_false(try_start(2, 64, &err));
    assert_contains(err.message, "no stream");
    mock_gpu.streams_fail = false;
}

#define POOL_TEST(name) cmocka_unit_test_teardown(name, stop)

int main(void) {
    const struct CMUnitTest tests[] = {
        POOL_TEST(idle_streams_take_requests_one_by_one),
        POOL_TEST(a_backlog_is_merged_up_to_the_limit),
        POOL_TEST(a_batch_keeps_to_one_key_and_to_its_budget),
        POOL_TEST(a_request_does_not_wait_for_much_longer_ones),
        POOL_TEST(a_short_request_that_runs_on_makes_way),
        POOL_TEST(a_request_that_passes_no_checkpoint_holds_up_only_its_own_connection),
        POOL_TEST(a_batch_that_runs_on_is_recalled_and_its_requests_run_alone),
        POOL_TEST(a_request_that_finds_the_memory_held_by_paused_work_waits_for_it),
        POOL_TEST(a_newcomer_goes_before_a_backlog),
        POOL_TEST(withdrawn_requests_cost_their_client_no_virtual_time),
        POOL_TEST(a_longer_request_does_not_wait_for_a_backlog_of_shorter_ones),
        POOL_TEST(long_requests_leave_a_stream_free),
        POOL_TEST(a_request_is_answered_while_another_in_its_batch_goes_on),
        POOL_TEST(withdrawn_and_late_requests_never_run),
        POOL_TEST(a_request_without_memory_fails_alone),
        POOL_TEST(steady_traffic_allocates_nothing),
        POOL_TEST(memory_is_back_in_the_pool_before_the_last_answer),
        POOL_TEST(large_inline_tensors_are_copied_by_the_device),
        POOL_TEST(a_request_that_ends_at_once_still_waits_for_its_copies),
        POOL_TEST(regions_cannot_take_the_pools_pinned_memory),
        POOL_TEST(only_the_used_parts_of_a_region_are_pinned),
        POOL_TEST(a_region_that_cannot_be_pinned_is_copied),
        POOL_TEST(after_a_device_fault_every_request_gets_it),
        cmocka_unit_test(a_device_that_cannot_start_says_why),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
