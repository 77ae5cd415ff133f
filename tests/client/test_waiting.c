/* Pipelining, cancelling, time-outs, the event descriptor, and the life of a client in its process. */
#include "tests/client/mock.h"

#include <fcntl.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

static kiln_call *bulky_call(kiln_client *client) {
    static char bulk[MORE_THAN_A_SOCKET_HOLDS];
    kiln_call *call = new_call(client, "bulky");
    kiln_set_bytes(call, "bulk", bulk, sizeof bulk);
    return call;
}

static void time_out_after(mock_daemon *mock, int32_t timeout_ms) {
    kiln_options options = options_for(&mock->place);
    options.timeout_ms = timeout_ms;
    mock_connect(mock, &options);
}

static void thousands_of_replies_find_their_calls(void **state) {
    mock_daemon *mock = *state;
    enum { CALLS = 5000, SHUFFLE = 7919 };
    static kiln_call *calls[CALLS];
    static uint64_t ids[CALLS];
    for (int i = 0; i < CALLS; i++)
        calls[i] = submitted(mock->client, "work");
    for (int i = 0; i < CALLS; i++)
        ids[i] = mock_expect(mock, "work");
    for (uint64_t i = 0; i < CALLS; i++)
        mock_answer(mock, ids[i * SHUFFLE % CALLS], "value", i * SHUFFLE % CALLS);
    for (int i = 0; i < CALLS; i++) {
        assert_int_equal(result_int(calls[i], "value"), i);
        kiln_call_free(calls[i]);
    }
}

static void the_client_reads_while_it_writes(void **state) {
    mock_daemon *mock = *state;
    kiln_call *first = submitted(mock->client, "work"), *second = bulky_call(mock->client);
    writer reply = mock_begin_reply(mock_expect(mock, "work"), 1);
    assert_ok(kiln_submit(second));
    write_string(&reply, "bulk");
    void *bulk = write_bin_space(&reply, MORE_THAN_A_SOCKET_HOLDS);
    require(bulk);
    memset(bulk, 0, MORE_THAN_A_SOCKET_HOLDS);
    mock_send_reply(mock, &reply);
    assert_ok(kiln_wait(first, PATIENCE_MS));
    mock_answer(mock, mock_expect(mock, "bulky"), "value", 2);
    assert_int_equal(result_int(second, "value"), 2);
    kiln_call_free(first);
    kiln_call_free(second);
}

static void next_hands_out_each_call_once(void **state) {
    mock_daemon *mock = *state;
    mock->runs_client = false;
    kiln_call *calls[4], *next;
    assert_int_equal(kiln_next(mock->client, KILN_FOREVER, &next), KILN_PENDING);
    uint64_t ids[4];
    for (int i = 0; i < 4; i++) {
        calls[i] = submitted(mock->client, "work");
        kiln_call_set_context(calls[i], &ids[i]);
        ids[i] = mock_expect(mock, "work");
    }
    assert_int_equal(kiln_next(mock->client, 2, &next), KILN_PENDING);
    assert_null(next);
    mock_refuse(mock, ids[3], "bad_argument", "no");
    for (int i = 0; i < 3; i++)
        mock_answer(mock, ids[i], "value", 0);
    assert_ok(kiln_wait(calls[2], PATIENCE_MS));
    kiln_call_free(calls[0]);

    assert_ok(kiln_next(mock->client, KILN_FOREVER, &next));
    assert_ptr_equal(kiln_call_context(next), &ids[3]);
    assert_fails(kiln_wait(next, 0), KILN_BAD_ARGUMENT, "no");
    assert_ok(kiln_next(mock->client, KILN_FOREVER, &next));
    assert_ptr_equal(next, calls[1]);
    assert_int_equal(kiln_next(mock->client, KILN_FOREVER, &next), KILN_PENDING);
    for (int i = 1; i < 4; i++)
        kiln_call_free(calls[i]);
}

static void cancel_names_a_sent_call_and_drops_an_unsent_one(void **state) {
    mock_daemon *mock = *state;
    kiln_call *sent = bulky_call(mock->client);
    assert_ok(kiln_submit(sent));
    kiln_call *unsent = submitted(mock->client, "work");
    kiln_cancel(unsent);
    assert_int_equal(kiln_wait(unsent, 0), KILN_CANCELLED);
    kiln_cancel(sent);
    kiln_cancel(sent);

    uint64_t id = mock_expect(mock, "bulky"), cancel_id = mock_expect(mock, "cancel");
    assert_int_equal(mock_uint(mock, "id"), id);
    assert_int_equal(kiln_wait(sent, 0), KILN_PENDING);
    mock_refuse(mock, id, "cancelled", "as asked");
    mock_answer(mock, cancel_id, "value", 0);
    assert_fails(kiln_wait(sent, PATIENCE_MS), KILN_CANCELLED, "as asked");
    mock_expect_nothing(mock);
    kiln_call_free(sent);
    kiln_call_free(unsent);
}

static void a_call_that_timed_out_half_written_can_be_submitted_again(void **state) {
    mock_daemon *mock = *state;
    time_out_after(mock, 5);
    kiln_call *call = bulky_call(mock->client);
    assert_fails(kiln_run(call), KILN_DEADLINE, "raise timeout_ms");
    kiln_set_int(call, "added", 1);
    assert_ok(kiln_submit(call));

    uint64_t abandoned = mock_expect(mock, "bulky");
    assert_null(mock_parameter(mock, "added"));
    mock_expect(mock, "cancel");
    assert_int_equal(mock_uint(mock, "id"), abandoned);
    uint64_t current = mock_expect(mock, "bulky");
    assert_int_equal(mock_uint(mock, "added"), 1);
    mock_answer(mock, abandoned, "value", 1);
    mock_answer(mock, current, "value", 2);
    assert_int_equal(result_int(call, "value"), 2);
    kiln_call_free(call);
}

static void a_region_outlasts_an_abandoned_reader(void **state) {
    mock_daemon *mock = *state;
    kiln_region *region = mock_region(mock, 64, 1);
    kiln_tensor tensor = floats(kiln_region_data(region), 4);
    kiln_call *reading = new_call(mock->client, "reading");
    kiln_set_tensor(reading, "x", &tensor);
    assert_ok(kiln_submit(reading));
    uint64_t id = mock_expect(mock, "reading");

    kiln_call_free(reading);
    kiln_region_free(region);
    mock_expect(mock, "cancel");
    mock_expect_nothing(mock);
    mock_refuse(mock, id, "cancelled", "as asked");
    mock_expect(mock, "region.unmap");
}

static void a_region_mapped_too_late_is_unmapped(void **state) {
    mock_daemon *mock = *state;
    time_out_after(mock, 5);
    kiln_region *region;
    assert_fails(kiln_region_create(mock->client, 64, &region), KILN_DEADLINE, "did not answer within 5 ms");
    assert_null(region);
    uint64_t id = mock_expect(mock, "region.map");
    mock_expect(mock, "cancel");
    mock_answer(mock, id, "region", 9);
    mock_expect(mock, "region.unmap");
    assert_int_equal(mock_uint(mock, "region"), 9);
}

static void the_descriptor_is_readable_only_while_there_is_news(void **state) {
    mock_daemon *mock = *state;
    mock->runs_client = false;
    kiln_call *first = submitted(mock->client, "work"), *second = submitted(mock->client, "work"), *next;
    int events = kiln_fd(mock->client);
    assert_false(is_readable(events, 0));
    mock_answer(mock, mock_expect(mock, "work"), "value", 1);
    mock_answer(mock, mock_expect(mock, "work"), "value", 2);
    assert_true(is_readable(events, PATIENCE_MS));

    assert_ok(kiln_wait(second, PATIENCE_MS)); /* which also reads the first's reply */
    assert_true(is_readable(events, PATIENCE_MS));
    assert_ok(kiln_next(mock->client, 0, &next));
    assert_ptr_equal(next, first);
    assert_false(is_readable(events, 0));

    mock_hang_up(mock);
    assert_true(is_readable(events, PATIENCE_MS));
    assert_int_equal(kiln_next(mock->client, 0, &next), KILN_PENDING);
    assert_false(is_readable(events, 5));
    assert_false(is_readable(mock->listener, 0));
    kiln_call_free(first);
    kiln_call_free(second);
}

static void the_descriptor_drives_reconnection_and_long_writes(void **state) {
    mock_daemon *mock = *state;
    mock->obeys_event_descriptor = true;
    int events = kiln_fd(mock->client);
    kiln_call *call = bulky_call(mock->client), *next;
    assert_ok(kiln_submit(call));
    mock_stop_listening(mock);
    mock_hang_up(mock);
    for (int retry = 0; retry < 3; retry++) {
        assert_true(is_readable(events, PATIENCE_MS));
        assert_int_equal(kiln_next(mock->client, 0, &next), KILN_PENDING);
    }
    mock_listen(mock);
    mock_restart(mock);
    uint64_t id = mock_expect(mock, "bulky");
    assert_false(is_readable(events, 0));
    mock_answer(mock, id, "value", 1);
    assert_true(is_readable(events, PATIENCE_MS));
    assert_ok(kiln_next(mock->client, 0, &next));
    assert_int_equal(result_int(next, "value"), 1);
    assert_int_equal(kiln_fd(mock->client), events);
    kiln_call_free(call);
}

static void calls_and_regions_outlive_their_client(void **state) {
    mock_daemon *mock = *state;
    kiln_region *region = mock_region(mock, 64, 1);
    kiln_call *done = submitted(mock->client, "work"), *waiting = submitted(mock->client, "work");
    mock_answer(mock, mock_expect(mock, "work"), "value", 1);
    assert_ok(kiln_wait(done, PATIENCE_MS));
    kiln_close(mock->client);
    mock->client = NULL;

    assert_fails(kiln_wait(waiting, KILN_FOREVER), KILN_DISCONNECTED, "closed while the call was in flight");
    assert_fails(kiln_submit(done), KILN_DISCONNECTED, "has been closed");
    assert_int_equal(result_int(done, "value"), 1);
    assert_int_equal(((char *)kiln_region_data(region))[63], 0);
    kiln_call_free(done);
    kiln_region_free(region);
    kiln_call_free(waiting);
}

static bool child_is_refused(kiln_client *client, kiln_call *call, kiln_region *region) {
    kiln_call *other;
    bool refused = kiln_wait(call, KILN_FOREVER) == KILN_BAD_ARGUMENT &&
                   strstr(kiln_last_error(), "fork()") &&
                   kiln_call_create(client, "work", &other) == KILN_BAD_ARGUMENT &&
                   kiln_next(client, 0, &other) == KILN_BAD_ARGUMENT && kiln_fd(client) == -1;
    kiln_cancel(call);
    kiln_call_free(call);
    kiln_region_free(region);
    kiln_close(client);
    return refused;
}

static void a_forked_child_is_refused_and_does_no_harm(void **state) {
    mock_daemon *mock = *state;
    kiln_region *region = mock_region(mock, 64, 1);
    int events = kiln_fd(mock->client), status;
    kiln_call *call = submitted(mock->client, "work");
    pid_t child = fork();
    if (child == 0)
        _exit(child_is_refused(mock->client, call, region) ? 0 : 1);
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);

    assert_false(is_readable(events, 0));
    mock_answer(mock, mock_expect(mock, "work"), "value", 1);
    assert_true(is_readable(events, PATIENCE_MS));
    assert_int_equal(result_int(call, "value"), 1);
    mock_expect_nothing(mock);
    kiln_call_free(call);
    kiln_region_free(region);
}

static int inheritable_descriptors(void) {
    int count = 0;
    for (int fd = 0; fd < 256; fd++)
        count += fcntl(fd, F_GETFD) == 0;
    return count;
}

static void no_descriptor_survives_exec(void **state) {
    mock_daemon *mock = *state;
    kiln_close(mock->client);
    mock->client = NULL;
    int before = inheritable_descriptors();
    time_out_after(mock, PATIENCE_MS);
    kiln_region *region = mock_region(mock, 64, 1);
    assert_true(kiln_fd(mock->client) >= 0);
    assert_int_equal(inheritable_descriptors(), before);
    kiln_region_free(region);
}

static void limits_of_the_process_are_errors(void **state) {
    mock_daemon *mock = *state;
    kiln_region *region;
    struct rlimit usual;
    getrlimit(RLIMIT_FSIZE, &usual);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){4096, usual.rlim_max});
    kiln_status status = kiln_region_create(mock->client, 8192, &region);
    setrlimit(RLIMIT_FSIZE, &usual);
    assert_fails(status, KILN_TOO_LARGE, "ulimit -f");

    getrlimit(RLIMIT_NOFILE, &usual);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){0, usual.rlim_max});
    int events = kiln_fd(mock->client);
    status = kiln_region_create(mock->client, 64, &region);
    setrlimit(RLIMIT_NOFILE, &usual);
    assert_int_equal(events, -1);
    assert_fails(status, KILN_SYSTEM, "ulimit -n");
    assert_true(kiln_fd(mock->client) >= 0);
}

static void connecting_says_where_it_looked(void **state) {
    mock_daemon *mock = *state;
    kiln_client *client;
    setenv("KILN_SOCKET", mock->place.path, 1);
    mock_connect(mock, NULL);
    mock_stop_listening(mock);
    assert_fails(kiln_connect(NULL, &client), KILN_NO_DAEMON, mock->place.path);
    assert_null(client);

    kiln_options options = options_for(&mock->place);
    options.connect_ms = 5;
    assert_fails(kiln_connect(&options, &client), KILN_NO_DAEMON, "start one with `kilnd --socket /tmp/");
    char long_path[200] = {0};
    memset(long_path, 'x', sizeof long_path - 1);
    options.socket_path = long_path;
    assert_fails(kiln_connect(&options, &client), KILN_BAD_ARGUMENT, "choose a shorter one");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        MOCK_TEST(thousands_of_replies_find_their_calls),
        MOCK_TEST(the_client_reads_while_it_writes),
        MOCK_TEST(next_hands_out_each_call_once),
        MOCK_TEST(cancel_names_a_sent_call_and_drops_an_unsent_one),
        MOCK_TEST(a_call_that_timed_out_half_written_can_be_submitted_again),
        MOCK_TEST(a_region_outlasts_an_abandoned_reader),
        MOCK_TEST(a_region_mapped_too_late_is_unmapped),
        MOCK_TEST(the_descriptor_is_readable_only_while_there_is_news),
        MOCK_TEST(the_descriptor_drives_reconnection_and_long_writes),
        MOCK_TEST(calls_and_regions_outlive_their_client),
        MOCK_TEST(a_forked_child_is_refused_and_does_no_harm),
        MOCK_TEST(no_descriptor_survives_exec),
        MOCK_TEST(limits_of_the_process_are_errors),
        MOCK_TEST(connecting_says_where_it_looked),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
