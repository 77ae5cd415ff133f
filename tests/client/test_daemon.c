/* The library and the examples against the real kilnd. */
#include "tests/client/daemon.h"

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { PAIRS = 150, BOXES = 2 * PAIRS };

typedef struct scene {
    float boxes[BOXES * 4];
    float scores[BOXES];
    int32_t indices[BOXES];
} scene;

static kiln_call *nms_call(kiln_client *client, const scene *pairs, const kiln_nms_options *options) {
    kiln_tensor boxes = kiln_tensor_of(pairs->boxes, KILN_F32, 2, (int64_t[]){BOXES, 4});
    kiln_tensor scores = floats(pairs->scores, BOXES);
    kiln_call *call;
    assert_ok(kiln_nms_call(client, &boxes, &scores, options, &call));
    return call;
}

static const kiln_detections *assert_right_answer(kiln_call *call) {
    const kiln_detections *kept;
    assert_ok(kiln_wait(call, PATIENCE_MS));
    assert_ok(kiln_nms_result(call, &kept));
    assert_pairs_kept(kept, PAIRS);
    return kept;
}

static scene *shared_scene(kiln_client *client, kiln_region **region) {
    assert_ok(kiln_region_create(client, sizeof(scene), region));
    scene *pairs = kiln_region_data(*region);
    fill_pairs(pairs->boxes, pairs->scores, PAIRS);
    return pairs;
}

static bool came_in_the_reply(const kiln_detections *kept) {
    const void *bytes;
    size_t length;
    assert_ok(kiln_result_msgpack(kept->call, &bytes, &length));
    return (uintptr_t)kept->indices - (uintptr_t)bytes < length;
}

static void large_results_pass_the_socket_by_and_stay_their_calls_own(void **state) {
    enum { MANY_PAIRS = 3000, MANY = 2 * MANY_PAIRS };
    real_daemon *kilnd = *state;
    kiln_region *region;
    assert_ok(kiln_region_create(kilnd->client, sizeof(float[MANY][5]), &region));
    float *corners = kiln_region_data(region), *confidence = corners + (size_t)4 * MANY;
    fill_pairs(corners, confidence, MANY_PAIRS);
    kiln_tensor boxes = kiln_tensor_of(corners, KILN_F32, 2, (int64_t[]){MANY, 4}),
                scores = floats(confidence, MANY);
    kiln_nms_options padded = KILN_NMS_OPTIONS_INIT;
    padded.return_boxes = padded.padded = true;
    padded.max_total = MANY;

    const kiln_detections *first, *second, *third;
    assert_ok(kiln_nms(kilnd->client, &boxes, &scores, NULL, &first));
    assert_ok(kiln_nms(kilnd->client, &boxes, &scores, &padded, &second));
    assert_false(came_in_the_reply(first));
    assert_true(came_in_the_reply(second));
    assert_pairs_kept(first, MANY_PAIRS);
    kiln_detections_free(first);

    assert_ok(kiln_nms(kilnd->client, &boxes, &scores, &padded, &third));
    assert_false(came_in_the_reply(third));
    assert_memory_equal(third->indices, second->indices, sizeof(int32_t[MANY]));
    assert_memory_equal(third->boxes, second->boxes, sizeof(float[MANY][4]));
    kiln_detections_free(second);
    kiln_detections_free(third);
    kiln_region_free(region);
}

static void views_of_one_table_give_boxes_and_padding(void **state) {
    real_daemon *kilnd = *state;
    scene pairs;
    fill_pairs(pairs.boxes, pairs.scores, PAIRS);
    float table[BOXES][5];
    for (size_t box = 0; box < BOXES; box++) {
        memcpy(table[box], pairs.boxes + 4 * box, sizeof(float[4]));
        table[box][4] = pairs.scores[box];
    }
    kiln_tensor boxes = {KILN_F32, 2, {BOXES, 4}, {5, 1}, true, table};
    kiln_tensor scores = {KILN_F32, 1, {BOXES}, {5}, true, &table[0][4]};
    kiln_nms_options options = KILN_NMS_OPTIONS_INIT;
    options.return_boxes = options.padded = true;
    options.max_total = PAIRS + 1;

    const kiln_detections *kept;
    assert_ok(kiln_nms(kilnd->client, &boxes, &scores, &options, &kept));
    assert_pairs_kept(kept, PAIRS);
    assert_int_equal(kept->rows, PAIRS + 1);
    assert_true(kept->indices[PAIRS] == -1 && kept->scores[0] == pairs.scores[1]);
    assert_memory_equal(kept->boxes, table[1], sizeof(float[4]));
    kiln_detections_free(kept);

    options.iou_threshold = 2;
    assert_fails(kiln_nms(kilnd->client, &boxes, &scores, &options, &kept), KILN_BAD_ARGUMENT,
                 "iou_threshold");
    assert_null(kept);
}

static void no_boxes_give_no_rows(void **state) {
    real_daemon *kilnd = *state;
    kiln_tensor boxes = kiln_tensor_of(NULL, KILN_F32, 2, (int64_t[]){0, 4}), scores = floats(NULL, 0);
    const kiln_detections *kept;
    assert_ok(kiln_nms(kilnd->client, &boxes, &scores, NULL, &kept));
    assert_pairs_kept(kept, 0);
    assert_null(kept->boxes);
    kiln_detections_free(kept);
}

static void restart_with_calls_in_flight(real_daemon *kilnd, int signal_number) {
    enum { CALLS = 200 };
    kiln_region *region;
    scene *pairs = shared_scene(kilnd->client, &region);
    kiln_call *calls[CALLS];
    for (int i = 0; i < CALLS; i++)
        calls[i] = nms_call(kilnd->client, pairs, NULL);
    kiln_tensor output = kiln_tensor_of(pairs->indices, KILN_I32, 1, (int64_t[]){BOXES});
    kiln_set_output(calls[CALLS - 1], "indices", &output);

    /* A stopped daemon cannot finish them first. */
    kill(kilnd->process, SIGSTOP);
    for (int i = 0; i < CALLS; i++)
        assert_ok(kiln_submit(calls[i]));
    kill(kilnd->process, signal_number);
    kill(kilnd->process, SIGCONT);
    while (waitpid(kilnd->process, NULL, WNOHANG) == 0) {
        kiln_call *finished;
        kiln_next(kilnd->client, 1, &finished);
    }
    daemon_start(kilnd);
    for (int i = 0; i < CALLS; i++)
        assert_right_answer(calls[i]);

    daemon_stop(kilnd, signal_number);
    daemon_start(kilnd);
    memset(pairs->indices, 0, sizeof pairs->indices);
    assert_ok(kiln_run(calls[CALLS - 1]));
    assert_ptr_equal(assert_right_answer(calls[CALLS - 1])->indices, pairs->indices);
    for (int i = 0; i < CALLS; i++)
        kiln_call_free(calls[i]);
    kiln_region_free(region);
}

static int64_t statistic(kiln_client *client, const char *name) {
    kiln_call *call = submitted(client, "stats");
    int64_t value = result_int(call, name);
    kiln_call_free(call);
    return value;
}

static void sigterm_loses_no_call(void **state) {
    restart_with_calls_in_flight(*state, SIGTERM);
}

static void sigkill_loses_no_call(void **state) {
    restart_with_calls_in_flight(*state, SIGKILL);
}

static void an_event_loop_collects_thousands_of_calls(void **state) {
    real_daemon *kilnd = *state;
    enum { CALLS = 2000 };
    scene pairs;
    fill_pairs(pairs.boxes, pairs.scores, PAIRS);
    kiln_nms_options options = KILN_NMS_OPTIONS_INIT;
    for (int i = 0; i < CALLS; i++) {
        options.max_total = i % 10;
        kiln_call *call = nms_call(kilnd->client, &pairs, &options);
        kiln_call_set_context(call, pairs.scores + options.max_total);
        assert_ok(kiln_submit(call));
    }
    for (int collected = 0; collected < CALLS;) {
        require(is_readable(kiln_fd(kilnd->client), PATIENCE_MS));
        for (kiln_call *call; kiln_next(kilnd->client, 0, &call) == KILN_OK; collected++) {
            const kiln_detections *kept;
            assert_ok(kiln_nms_result(call, &kept));
            assert_pairs_kept(kept, (float *)kiln_call_context(call) - pairs.scores);
            kiln_call_free(call);
        }
    }
}

static void a_stopped_daemon_times_out_and_then_serves_again(void **state) {
    real_daemon *kilnd = *state;
    kiln_options options = options_for(&kilnd->place);
    options.timeout_ms = 5;
    kiln_client *hasty;
    assert_ok(kiln_connect(&options, &hasty));
    scene pairs;
    fill_pairs(pairs.boxes, pairs.scores, PAIRS);
    kiln_call *call = nms_call(hasty, &pairs, NULL);

    kill(kilnd->process, SIGSTOP);
    waitpid(kilnd->process, NULL, WUNTRACED);
    kiln_status status = kiln_run(call);
    kill(kilnd->process, SIGCONT);
    assert_fails(status, KILN_DEADLINE, "timeout_ms");
    assert_ok(kiln_submit(call));
    assert_right_answer(call);
    kiln_call_free(call);
    kiln_close(hasty);
}

static void a_message_past_the_limit_fails_alone(void **state) {
    real_daemon *kilnd = *state;
    kiln_call *info = submitted(kilnd->client, "info"), *huge = new_call(kilnd->client, "nms");
    size_t limit = (size_t)result_int(info, "limits.max_message_bytes");
    void *zeros = calloc(1, limit);
    kiln_set_bytes(huge, "boxes", zeros, limit);
    free(zeros);
    kiln_region *region;
    scene *pairs = shared_scene(kilnd->client, &region);
    kiln_call *before = nms_call(kilnd->client, pairs, NULL), *after = nms_call(kilnd->client, pairs, NULL);
    assert_ok(kiln_submit(before));
    assert_ok(kiln_submit(huge));
    assert_ok(kiln_submit(after));

    assert_fails(kiln_wait(huge, PATIENCE_MS), KILN_TOO_LARGE, "limit");
    kiln_detections_free(assert_right_answer(before));
    kiln_detections_free(assert_right_answer(after));
    kiln_call_free(huge);
    kiln_call_free(info);
    kiln_region_free(region);
}

static void descriptors_and_regions_stay_flat(void **state) {
    real_daemon *kilnd = *state;
    int descriptors = open_descriptors();
    kiln_options options = options_for(&kilnd->place);
    for (int cycle = 0; cycle < 200; cycle++) {
        kiln_client *client = kilnd->client;
        if (cycle % 2) {
            assert_ok(kiln_connect(&options, &client));
            assert_true(kiln_fd(client) >= 0);
        }
        kiln_region *region;
        kiln_call *call = nms_call(client, shared_scene(client, &region), NULL);
        assert_ok(kiln_submit(call));
        kiln_region_free(region);
        if (cycle % 3)
            assert_right_answer(call);
        kiln_call_free(call);
        if (client != kilnd->client)
            kiln_close(client);
    }
    for (int waited_ms = 0; statistic(kilnd->client, "regions") > 0 || mapped_regions() > 0; waited_ms++) {
        require(waited_ms < PATIENCE_MS);
        usleep(1000);
    }
    assert_int_equal(open_descriptors(), descriptors);
}

typedef struct thread_task {
    kiln_options options;
    const char *method;
    bool saw_its_own_errors;
} thread_task;

static void *fail_repeatedly(void *argument) {
    thread_task *task = argument;
    kiln_client *client;
    kiln_call *call = NULL;
    bool sound = kiln_connect(&task->options, &client) == KILN_OK &&
                 kiln_call_create(client, task->method, &call) == KILN_OK;
    for (int i = 0; i < 100 && sound; i++)
        sound = kiln_run(call) == KILN_UNKNOWN_METHOD && strstr(kiln_last_error(), task->method);
    task->saw_its_own_errors = sound;
    kiln_call_free(call);
    kiln_close(client);
    return NULL;
}

static void threads_keep_their_errors_apart(void **state) {
    real_daemon *kilnd = *state;
    thread_task tasks[] = {{options_for(&kilnd->place), "bake", false},
                           {options_for(&kilnd->place), "glaze", false}};
    pthread_t other;
    require(pthread_create(&other, NULL, fail_repeatedly, &tasks[0]) == 0);
    fail_repeatedly(&tasks[1]);
    pthread_join(other, NULL);
    assert_true(tasks[0].saw_its_own_errors && tasks[1].saw_its_own_errors);
}

static const char *output_of(const real_daemon *kilnd, const char *program) {
    static char text[4096];
    int ends[2], status;
    require(pipe2(ends, O_CLOEXEC) == 0);
    setenv("KILN_SOCKET", kilnd->place.path, 1);
    pid_t child = spawn((const char *[]){program, NULL}, ends[1]);
    close(ends[1]);
    size_t length = 0;
    for (ssize_t bytes; (bytes = read(ends[0], text + length, sizeof text - 1 - length)) > 0;)
        length += (size_t)bytes;
    text[length] = '\0';
    close(ends[0]);
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
    return text;
}

static void the_examples_run(void **state) {
    assert_string_equal(output_of(*state, EXAMPLE), "box 1, score 0.90\nbox 2, score 0.70\n");
    const char *demo = output_of(*state, DEMO);
    assert_non_null(strstr(demo, "backends: cpu\n"));
    assert_non_null(strstr(demo, "of 7 objects; NMS keeps 7:"));
    assert_non_null(strstr(demo, "bicycle"));
    assert_non_null(strstr(demo, "Round trip:"));
}

static void the_ctc_example_learns_its_word(void **state) {
    const char *output = output_of(*state, CTC_EXAMPLE);
    /* 1001 of the 5^10 paths spell the word. */
    assert_non_null(strstr(output, "step 0: loss 9.19\n"));
    assert_non_null(strstr(output, "step 100: loss 0.0"));
    const char *path = strstr(output, "alignment: ");
    require(path);
    char word[32] = "";
    size_t length = 0;
    for (path += strlen("alignment: "); *path && length + 1 < sizeof word; path++)
        if (*path != '-' && *path != path[-1])
            word[length++] = *path;
    assert_string_equal(word, "hello\n");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        DAEMON_TEST(views_of_one_table_give_boxes_and_padding),
        DAEMON_TEST(large_results_pass_the_socket_by_and_stay_their_calls_own),
        DAEMON_TEST(no_boxes_give_no_rows),
        DAEMON_TEST(sigterm_loses_no_call),
        DAEMON_TEST(sigkill_loses_no_call),
        DAEMON_TEST(an_event_loop_collects_thousands_of_calls),
        DAEMON_TEST(a_stopped_daemon_times_out_and_then_serves_again),
        DAEMON_TEST(a_message_past_the_limit_fails_alone),
        DAEMON_TEST(descriptors_and_regions_stay_flat),
        DAEMON_TEST(threads_keep_their_errors_apart),
        DAEMON_TEST(the_examples_run),
        DAEMON_TEST(the_ctc_example_learns_its_word),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
