/* How a client numbers its requests once it has sent 2^32 of them. */
#include "client/remote/attempt.h"
#include "tests/support/testing.h"

TEST(ids_wrap_past_zero_and_past_those_still_out) {
    remote_client client = {.last_id = UINT32_MAX};
    attempt out[] = {{.id = 1}, {.id = 3}};
    list_init(&client.sent);
    for (size_t i = 0; i < COUNT_OF(out); i++) {
        list_init(&out[i].link);
        list_move_to_end(&client.sent, &out[i].link);
    }
    assert_int_equal((uint32_t)attempt_fresh_id(&client), 2);
    assert_int_equal((uint32_t)attempt_fresh_id(&client), 4);
    assert_ptr_equal(attempt_find(&client, 3), &out[1]);
    assert_null(attempt_find(&client, (UINT64_C(1) << 32) + 3));
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(ids_wrap_past_zero_and_past_those_still_out)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
