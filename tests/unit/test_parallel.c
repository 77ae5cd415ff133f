#include "engine/thread_pool.h"
#include "kernels/common/parallel.h"
#include "tests/support/testing.h"

enum { TASKS = 3 * PARALLEL_TASKS_PER_STOP_CHECK + 1, LANES = 3, LAST_WANTED = 5 };

typedef struct tally {
    op_job job;
    size_t stops_at;
    atomic_uchar runs[TASKS];
} tally;

static void count_run(void *context, size_t index, unsigned thread) {
    (void)thread;
    tally *seen = context;
    seen->runs[index]++;
    if (index == seen->stops_at)
        seen->job.stop = true;
}

static void expect_run_once_up_to(size_t end, unsigned threads, size_t stops_at) {
    op_thread_pool *thread_pool = thread_pool_open(threads, CPU_PORTABLE);
    assert_non_null(thread_pool);
    tally *seen = test_memory(1, sizeof *seen);
    seen->stops_at = stops_at;
    parallel_for_until_stopped(thread_pool, &seen->job, TASKS, count_run, seen);
    for (size_t index = 0; index < TASKS; index++)
        assert_int_equal(seen->runs[index], index < end);
    free(seen);
    thread_pool_close(thread_pool);
}

TEST(every_task_runs_once) {
    expect_run_once_up_to(TASKS, 1, SIZE_MAX);
    expect_run_once_up_to(TASKS, LANES, SIZE_MAX);
}

TEST(a_lone_thread_starts_no_task_after_a_stop) {
    expect_run_once_up_to(LAST_WANTED + 1, 1, LAST_WANTED);
}

TEST(a_team_starts_no_round_after_a_stop) {
    expect_run_once_up_to(PARALLEL_TASKS_PER_STOP_CHECK, LANES, LAST_WANTED);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_task_runs_once),
        cmocka_unit_test(a_lone_thread_starts_no_task_after_a_stop),
        cmocka_unit_test(a_team_starts_no_round_after_a_stop),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
