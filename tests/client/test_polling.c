#include "proto/polling.h"
#include "tests/support/testing.h"

#define WINDOW (600 * MICROSECOND_NS)
#define START (1000 * MILLISECOND_NS)

/* In microseconds since the wait began; -1 for never. */
static int64_t next_poll(const polling *polls, uint64_t waited_us) {
    uint64_t next = polling_next(polls, START, START + waited_us * MICROSECOND_NS);
    return next == NEVER ? -1 : (int64_t)(next - START) / MICROSECOND_NS;
}

TEST(a_wait_polls_at_first_and_then_sleeps) {
    polling polls = {.window_ns = WINDOW};
    assert_int_equal(next_poll(&polls, 599), 599);
    assert_int_equal(next_poll(&polls, 600), -1);
}

TEST(it_polls_again_where_the_last_long_wait_ended) {
    polling polls = {.window_ns = WINDOW};
    polling_note_wait(&polls, 2000 * MICROSECOND_NS);
    polling_note_wait(&polls, 30 * MICROSECOND_NS);
    assert_int_equal(next_poll(&polls, 100), 100);
    assert_int_equal(next_poll(&polls, 600), 1600);
    assert_int_equal(next_poll(&polls, 2199), 2199);
    assert_int_equal(next_poll(&polls, 2200), -1);

    polling_note_wait(&polls, 1000 * MILLISECOND_NS);
    assert_int_equal(next_poll(&polls, 600), -1);
}

TEST(without_a_window_it_never_polls) {
    polling polls = {.window_ns = 0};
    polling_note_wait(&polls, 2000 * MICROSECOND_NS);
    assert_int_equal(next_poll(&polls, 0), -1);
    assert_int_equal(next_poll(&polls, 2000), -1);
}

TEST(a_crowded_core_is_left_to_others_for_a_while) {
    polling polls = {.window_ns = WINDOW};
    polling_note_yield(&polls, START, START + 5 * MICROSECOND_NS);
    assert_int_equal(next_poll(&polls, 10), 10);
    polling_note_yield(&polls, START, START + 60000 * MILLISECOND_NS);
    uint64_t soon = START + 100 * MILLISECOND_NS, later = START + 1000 * MILLISECOND_NS;
    assert_int_equal(polling_next(&polls, soon, soon), NEVER);
    assert_int_equal(polling_next(&polls, later, later), later);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_wait_polls_at_first_and_then_sleeps),
        cmocka_unit_test(it_polls_again_where_the_last_long_wait_ended),
        cmocka_unit_test(without_a_window_it_never_polls),
        cmocka_unit_test(a_crowded_core_is_left_to_others_for_a_while),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
