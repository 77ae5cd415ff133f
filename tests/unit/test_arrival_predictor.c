/* When the daemon polls for the next request of a steady caller. */
#include "proto/polling.h"
#include "tests/support/testing.h"

enum { WINDOW = 500 };

/* How long after the last of these pauses, and the work behind it, polling starts again. */
static uint64_t wake_after(uint64_t first_pause, uint64_t second_pause, uint64_t window) {
    const uint64_t pauses[] = {first_pause, second_pause};
    arrival_predictor predictor = {0};
    uint64_t now = 1;
    for (size_t i = 0; i < COUNT_OF(pauses); i++) {
        assert_int_equal(polling_predict(&predictor, window, now), NEVER);
        now += pauses[i];
        polling_note_gap(&predictor, pauses[i]);
        now += 100;
    }
    uint64_t due = polling_predict(&predictor, window, now);
    return due == NEVER ? NEVER : due - now;
}

TEST(a_steady_caller_is_met_half_a_window_early) {
    assert_int_equal(wake_after(10040, 10000, WINDOW), 9750);
}

TEST(nothing_else_is_predicted) {
    assert_int_equal(wake_after(10000, 11000, WINDOW), NEVER);
    assert_int_equal(wake_after(10000, 20, WINDOW), NEVER);
    assert_int_equal(wake_after(20, 20, WINDOW), NEVER);
    assert_int_equal(wake_after(10000, 10000, 0), NEVER);
    assert_int_equal(wake_after(2 * SECOND_NS, 2 * SECOND_NS, WINDOW), NEVER);
}

TEST(polling_after_work_grows_with_the_spell) {
    const uint64_t window = 500 * MICROSECOND_NS, work = 80 * MICROSECOND_NS;
    busy_spell spell = {0};
    uint64_t now = SECOND_NS;
    for (int frame = 0; frame < 100; frame++, now += 4 * MILLISECOND_NS) {
        polling_note_work(&spell, window, now, now + work);
        assert_int_equal(polling_end(&spell, window), now + work + work / 8);
        assert_false(polling_is_busy(&spell, window));
    }
    for (int call = 0; call < 100; call++, now += 2 * work)
        polling_note_work(&spell, window, now, now + work);
    assert_int_equal(polling_end(&spell, window), spell.end_ns + window);
    assert_true(polling_is_busy(&spell, window));
    assert_int_equal(polling_end(&spell, 0), spell.end_ns);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(polling_after_work_grows_with_the_spell),
        cmocka_unit_test(a_steady_caller_is_met_half_a_window_early),
        cmocka_unit_test(nothing_else_is_predicted),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
