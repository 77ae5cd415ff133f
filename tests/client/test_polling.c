#include "proto/polling.h"
#include "tests/support/testing.h"

#define WINDOW (600 * MICROSECOND_NS)
#define START (1000 * MILLISECOND_NS)

static bool polls_after(const polling *polls, uint64_t waited_us) {
    return polling_is_due(polls, START, START + waited_us * MICROSECOND_NS);
}

TEST(a_wait_polls_at_first_and_then_sleeps) {
    polling polls = {.window_ns = WINDOW};
    assert_true(polls_after(&polls, 599));
    assert_false(polls_after(&polls, 600));
}

TEST(without_a_window_it_never_polls) {
    polling polls = {.window_ns = 0};
    assert_false(polls_after(&polls, 0));
    assert_false(polls_after(&polls, 2000));
}

TEST(a_crowded_core_is_left_to_others_for_a_while) {
    polling polls = {.window_ns = WINDOW};
    polling_note_yield(&polls, START, START + 5 * MICROSECOND_NS);
    assert_true(polls_after(&polls, 10));
    polling_note_yield(&polls, START, START + 60000 * MILLISECOND_NS);
    uint64_t soon = START + 100 * MILLISECOND_NS, later = START + 1000 * MILLISECOND_NS;
    assert_false(polling_is_due(&polls, soon, soon));
    assert_true(polling_is_due(&polls, later, later));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_wait_polls_at_first_and_then_sleeps),
        cmocka_unit_test(without_a_window_it_never_polls),
        cmocka_unit_test(a_crowded_core_is_left_to_others_for_a_while),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
