/* Calls that share a write to the socket. */
#include "tests/client/mock.h"

#include <string.h>

static kiln_call *numbered_call(kiln_client *client, int number) {
    kiln_call *call = new_call(client, "work");
    kiln_set_int(call, "number", number);
    return call;
}

static void echo_number(mock_daemon *mock, int number) {
    uint64_t id = mock_expect(mock, "work");
    assert_int_equal(mock_uint(mock, "number"), number);
    mock_answer(mock, id, "value", (uint64_t)number);
}

/* The socket fills again and again, so writes end inside calls at every place in their write batch. */
static void a_backlog_arrives_whole_and_in_order(void **state) {
    mock_daemon *mock = *state;
    enum { CALLS = 400, MAX_BYTES = 30011 };
    static kiln_call *calls[CALLS];
    static char bulk[MAX_BYTES + CALLS];
    for (size_t i = 0; i < sizeof bulk; i++)
        bulk[i] = (char)(i % 251);
    kiln_region *region = mock_region(mock, CALLS * sizeof(float), 7);
    for (int i = 0; i < CALLS; i++) {
        kiln_tensor place = floats((float *)kiln_region_data(region) + i, 1);
        calls[i] = numbered_call(mock->client, i);
        kiln_set_bytes(calls[i], "bulk", bulk + i, (size_t)i * 7919 % MAX_BYTES);
        if (i % 3 == 0)
            kiln_set_output(calls[i], "y", &place);
        assert_ok(kiln_submit(calls[i]));
    }
    for (int i = 0; i < CALLS; i++) {
        echo_number(mock, i);
        const msgpack_object_bin *found = &mock_parameter(mock, "bulk")->via.bin;
        assert_int_equal(found->size, (size_t)i * 7919 % MAX_BYTES);
        assert_int_equal(memcmp(found->ptr, bulk + i, found->size), 0);
        if (i % 3 == 0) {
            assert_int_equal(mock_output(mock, "y").region, 7);
            assert_int_equal(mock_output(mock, "y").offset, (size_t)i * sizeof(float));
        }
    }
    for (int i = 0; i < CALLS; i++) {
        assert_int_equal(result_int(calls[i], "value"), i);
        kiln_call_free(calls[i]);
    }
    kiln_region_free(region);
}

static void hold_a_call_and_collect_the_rest(mock_daemon *mock, bool collects_by_name) {
    enum { DEPTH = 100 };
    mock->runs_client = false;
    kiln_call *calls[DEPTH + 1], *next;
    uint64_t ids[DEPTH];
    for (int i = 0; i < DEPTH; i++) {
        calls[i] = submitted(mock->client, "work");
        ids[i] = mock_expect(mock, "work");
    }
    int events = kiln_fd(mock->client);
    mock_answer(mock, ids[0], "value", 0);
    mock_answer(mock, ids[1], "value", 1);
    assert_ok(kiln_wait(calls[1], PATIENCE_MS));

    calls[DEPTH] = numbered_call(mock->client, DEPTH);
    assert_ok(kiln_submit(calls[DEPTH]));
    assert_false(is_readable(mock->peer, 0));
    assert_true(is_readable(events, 0));
    if (collects_by_name) {
        assert_ok(kiln_wait(calls[0], 0));
    } else {
        assert_ok(kiln_next(mock->client, 0, &next));
        assert_ptr_equal(next, calls[0]);
    }
    assert_true(is_readable(mock->peer, 0));
    echo_number(mock, DEPTH);
    assert_int_equal(result_int(calls[DEPTH], "value"), DEPTH);
    for (int i = 0; i <= DEPTH; i++)
        kiln_call_free(calls[i]);
}

static void a_held_call_goes_with_the_last_kiln_next(void **state) {
    hold_a_call_and_collect_the_rest(*state, false);
}

static void a_held_call_goes_with_the_last_kiln_wait(void **state) {
    hold_a_call_and_collect_the_rest(*state, true);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        MOCK_TEST(a_backlog_arrives_whole_and_in_order),
        MOCK_TEST(a_held_call_goes_with_the_last_kiln_next),
        MOCK_TEST(a_held_call_goes_with_the_last_kiln_wait),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
