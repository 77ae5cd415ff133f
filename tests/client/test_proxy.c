/* Regions behind a byte relay must do what they do on a direct connection to the same real daemon. */
#include "tests/client/daemon.h"
#include "tests/client/relay.h"

#include <signal.h>
#include <string.h>
#include <unistd.h>

enum { REGION_BYTES = 4 << 20, PAIRS = 50, BOXES = 2 * PAIRS, ITEMS = 2, FRAMES = 5, SYMBOLS = 4 };
/* Places in a region, in floats. */
enum { SCORES_AT = 4 * BOXES, RESULTS_AT = 1024 };

typedef struct route {
    kiln_client *client;
    kiln_region *region;
    float *data;
} route;

typedef struct routes {
    real_daemon *kilnd;
    socket_place front;
    pid_t relay;
    route direct, proxied;
} routes;

static route route_through(kiln_client *client) {
    route way = {.client = client};
    assert_ok(kiln_region_create(client, REGION_BYTES, &way.region));
    way.data = kiln_region_data(way.region);
    memset(way.data, 0x11, REGION_BYTES);
    fill_pairs(way.data, way.data + SCORES_AT, PAIRS);
    return way;
}

static int set_up(void **state) {
    routes *both = malloc(sizeof *both);
    require(both);
    daemon_set_up(state);
    *both = (routes){.kilnd = *state, .front = socket_place_make()};
    *state = both;
    both->relay = relay_start(both->front.path, both->kilnd->place.path);
    kiln_options options = options_for(&both->front);
    kiln_client *client;
    assert_ok(kiln_connect(&options, &client));
    both->direct = route_through(both->kilnd->client);
    both->proxied = route_through(client);
    return 0;
}

static int tear_down(void **state) {
    routes *both = *state;
    kiln_region_free(both->direct.region);
    kiln_region_free(both->proxied.region);
    kiln_close(both->proxied.client);
    relay_stop(both->relay);
    socket_place_remove(&both->front);
    *state = both->kilnd;
    free(both);
    assert_int_equal(mapped_regions(), 0);
    return daemon_tear_down(state);
}

static kiln_region_mode mode_of(kiln_client *client) {
    kiln_region_mode mode;
    assert_ok(kiln_region_mode_of(client, &mode));
    return mode;
}

static void assert_regions_alike(const routes *both) {
    assert_true(memcmp((char *)both->direct.data, (char *)both->proxied.data, REGION_BYTES) == 0);
}

static kiln_call *nms_call(const route *way) {
    kiln_tensor boxes = kiln_tensor_of(way->data, KILN_F32, 2, (int64_t[]){BOXES, 4});
    kiln_tensor scores = floats(way->data + SCORES_AT, BOXES);
    kiln_call *call;
    assert_ok(kiln_nms_call(way->client, &boxes, &scores, NULL, &call));
    return call;
}

static kiln_tensor column(const float *data, kiln_dtype dtype, int64_t rows, int64_t stride) {
    return (kiln_tensor){
        .dtype = dtype, .rank = 1, .shape = {rows}, .strides = {stride}, .strided = true, .data = data};
}

static void assert_nms_works(const route *way) {
    kiln_call *call = nms_call(way);
    kiln_tensor indices = column(way->data + RESULTS_AT, KILN_I32, BOXES, 1);
    const kiln_detections *kept;
    memset(way->data + RESULTS_AT, 0, BOXES * sizeof(int32_t));
    kiln_set_output(call, "indices", &indices);
    assert_ok(kiln_run(call));
    assert_ok(kiln_nms_result(call, &kept));
    assert_ptr_equal(kept->indices, indices.data);
    assert_pairs_kept(kept, PAIRS);
    kiln_call_free(call);
}

static void a_client_tells_its_mode_with_no_region(void **state) {
    routes *both = *state;
    kiln_region_free(both->proxied.region);
    both->proxied.region = NULL;
    kiln_close(both->proxied.client);
    kiln_options options = options_for(&both->front);
    assert_ok(kiln_connect(&options, &both->proxied.client));
    assert_int_equal(mode_of(both->proxied.client), KILN_REGIONS_COPIED);

    kiln_client *direct;
    options = options_for(&both->kilnd->place);
    assert_ok(kiln_connect(&options, &direct));
    assert_int_equal(mode_of(direct), KILN_REGIONS_SHARED);
    kiln_close(direct);
}

static void outputs_land_in_columns_and_leave_the_rest_alone(void **state) {
    routes *both = *state;
    for (int proxied = 0; proxied < 2; proxied++) {
        const route *way = proxied ? &both->proxied : &both->direct;
        kiln_call *call = nms_call(way);
        kiln_tensor indices = column(way->data + RESULTS_AT, KILN_I32, BOXES, 3), found;
        kiln_tensor scores = column(way->data + RESULTS_AT + 1, KILN_F32, BOXES, 3);
        kiln_set_output(call, "indices", &indices);
        kiln_set_output(call, "scores", &scores);
        /* The second submission must read the region anew. */
        for (int round = 0; round < 2; round++) {
            way->data[SCORES_AT + 1] = (float)(1000 + round);
            assert_ok(kiln_submit(call));
            assert_ok(kiln_wait(call, PATIENCE_MS));
            assert_true(way->data[RESULTS_AT + 1] == (float)(1000 + round));
        }
        assert_ok(kiln_result_tensor(call, "scores", &found));
        assert_ptr_equal(found.data, scores.data);
        assert_int_equal(found.shape[0], PAIRS);
        assert_int_equal(found.strides[0], 3);
        assert_ok(kiln_result_tensor(call, "counts", &found));
        assert_int_equal(*(const int32_t *)found.data, PAIRS);
        kiln_call_free(call);
    }
    assert_regions_alike(both);
}

/* These scores span nearly four times the daemon's limit on a message. */
static void only_the_bytes_needed_are_sent(void **state) {
    const route *way = &((routes *)*state)->proxied;
    enum { STRIDE = 10000 };
    for (int64_t box = 0; box < BOXES; box++)
        way->data[RESULTS_AT + box * STRIDE] = way->data[SCORES_AT + box];
    kiln_tensor boxes = kiln_tensor_of(way->data, KILN_F32, 2, (int64_t[]){BOXES, 4});
    kiln_tensor scores = column(way->data + RESULTS_AT, KILN_F32, BOXES, STRIDE);
    const kiln_detections *kept;
    assert_ok(kiln_nms(way->client, &boxes, &scores, NULL, &kept));
    assert_pairs_kept(kept, PAIRS);
    kiln_detections_free(kept);
}

static void a_request_longer_than_the_socket_holds_arrives_whole(void **state) {
    const route *way = &((routes *)*state)->proxied;
    const int64_t pairs = 20000;
    fill_pairs(way->data, way->data + 8 * pairs, pairs);
    kiln_tensor boxes = kiln_tensor_of(way->data, KILN_F32, 2, (int64_t[]){2 * pairs, 4});
    kiln_tensor scores = floats(way->data + 8 * pairs, 2 * pairs);
    kiln_nms_options options = KILN_NMS_OPTIONS_INIT;
    options.max_total = PAIRS;
    const kiln_detections *kept;
    assert_ok(kiln_nms(way->client, &boxes, &scores, &options, &kept));
    assert_pairs_kept(kept, PAIRS);
    kiln_detections_free(kept);
}

/* Logits stored [T, B, V], replaced by their gradient; the loss goes to plain memory. */
static kiln_call *ctc_in_place(const route *way, int32_t label, float *losses) {
    kiln_tensor logits = {.dtype = KILN_F32,
                          .rank = 3,
                          .shape = {ITEMS, FRAMES, SYMBOLS},
                          .strides = {SYMBOLS, (int64_t)ITEMS * SYMBOLS, 1},
                          .strided = true,
                          .data = way->data};
    const int32_t transcripts[ITEMS] = {1, label};
    kiln_tensor labels = kiln_tensor_of(transcripts, KILN_I32, 2, (int64_t[]){ITEMS, 1});
    kiln_tensor loss = floats(losses, ITEMS);
    kiln_call *call;
    assert_ok(kiln_ctc_loss_call(way->client, &logits, &labels, NULL, &loss, &logits, &call));
    return call;
}

static void run_and_free(kiln_call *call, kiln_status expected, const char *text) {
    assert_fails(kiln_run(call), expected, text);
    kiln_call_free(call);
}

static void a_gradient_replaces_its_logits(void **state) {
    routes *both = *state;
    float direct[ITEMS] = {0}, proxied[ITEMS] = {0};
    run_and_free(ctc_in_place(&both->proxied, SYMBOLS, proxied), KILN_BAD_ARGUMENT, "labels");
    assert_regions_alike(both);
    run_and_free(ctc_in_place(&both->direct, 2, direct), KILN_OK, "");
    run_and_free(ctc_in_place(&both->proxied, 2, proxied), KILN_OK, "");
    assert_true(direct[0] > 0 && both->direct.data[2] <= 1);
    assert_all_near(proxied, direct, ITEMS);
    assert_regions_alike(both);
}

static void a_copied_call_in_place_survives_a_restart(void **state) {
    routes *both = *state;
    float direct[ITEMS], proxied[ITEMS];
    run_and_free(ctc_in_place(&both->direct, 2, direct), KILN_OK, "");
    require(kill(both->kilnd->process, SIGSTOP) == 0);
    kiln_call *call = ctc_in_place(&both->proxied, 2, proxied);
    assert_ok(kiln_submit(call));
    daemon_stop(both->kilnd, SIGKILL);
    daemon_start(both->kilnd);
    assert_ok(kiln_wait(call, PATIENCE_MS));
    kiln_call_free(call);
    assert_regions_alike(both);
}

static void bad_outputs_are_refused_alike_and_nothing_is_written(void **state) {
    routes *both = *state;
    static const struct {
        const char *name;
        int64_t byte_offset, rows, stride;
        kiln_dtype dtype;
        kiln_status status;
        const char *text;
    } cases[] = {
        {"scores", 8192, PAIRS - 1, 1, KILN_F32, KILN_TOO_LARGE, "needs 50 rows and there is room for 49"},
        {"scores", 8192, BOXES, 1, KILN_I32, KILN_BAD_ARGUMENT, "out.scores.dtype: found i32, expected f32"},
        {"scores", 8192, BOXES, 0, KILN_F32, KILN_BAD_ARGUMENT, "overlap itself"},
        {"scores", 8193, BOXES, 1, KILN_F32, KILN_BAD_ARGUMENT, "a multiple of 4"},
        {"scores", 0, BOXES, 1, KILN_F32, KILN_BAD_ARGUMENT, "overlaps the input boxes"},
        {"scores", 4096, BOXES, 1, KILN_F32, KILN_BAD_ARGUMENT, "overlaps out."},
        {"boxes", 8192, BOXES, 1, KILN_F32, KILN_BAD_ARGUMENT, "no such result"},
        {"indices", 8192, BOXES, 1, KILN_I32, KILN_BAD_ARGUMENT, "indices"},
    };
    /* A shared region is undefined after an error, so it is compared first. */
    for (int proxied = 1; proxied >= 0; proxied--) {
        const route *way = proxied ? &both->proxied : &both->direct;
        for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
            kiln_call *call = nms_call(way);
            kiln_tensor good = column(way->data + RESULTS_AT, KILN_I32, BOXES, 1);
            kiln_tensor bad = column(NULL, cases[i].dtype, cases[i].rows, cases[i].stride);
            bad.data = (char *)way->data + cases[i].byte_offset;
            kiln_set_output(call, "indices", &good);
            kiln_set_output(call, cases[i].name, &bad);
            run_and_free(call, cases[i].status, cases[i].text);
        }
        if (proxied)
            assert_regions_alike(both);
    }
}

static void a_freed_call_writes_nothing(void **state) {
    routes *both = *state;
    float losses[ITEMS];
    kiln_call *call = ctc_in_place(&both->proxied, 2, losses);
    assert_ok(kiln_submit(call));
    kiln_call_free(call);
    assert_ok(kiln_region_unmap(both->proxied.region, PATIENCE_MS));
    assert_regions_alike(both);
}

static void a_cuda_region_is_refused_with_the_reason(void **state) {
    routes *both = *state;
    char handle[KILN_CUDA_HANDLE_BYTES] = {0}, device[KILN_CUDA_UUID_BYTES] = {0};
    kiln_region *region;
    for (int knows_mode = 1; knows_mode >= 0; knows_mode--) {
        assert_fails(kiln_region_map_cuda(both->proxied.client, handle, device, handle, &region),
                     KILN_UNSUPPORTED, "leads through a proxy");
        relay_stop(both->relay);
        both->relay = relay_start(both->front.path, both->kilnd->place.path);
        run_and_free(new_call(both->proxied.client, "info"), KILN_OK, "");
    }
}

static void the_mode_follows_each_new_connection(void **state) {
    routes *both = *state;
    const route *way = &both->proxied;
    assert_nms_works(way);
    require(unlink(both->front.path) == 0 && symlink(both->kilnd->place.path, both->front.path) == 0);
    relay_stop(both->relay);
    assert_nms_works(way);
    assert_int_equal(mode_of(way->client), KILN_REGIONS_SHARED);

    daemon_stop(both->kilnd, SIGKILL);
    daemon_start(both->kilnd);
    both->relay = relay_start(both->front.path, both->kilnd->place.path);
    assert_nms_works(way);
    assert_int_equal(mode_of(way->client), KILN_REGIONS_COPIED);
}

#define PROXY_TEST(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        PROXY_TEST(a_client_tells_its_mode_with_no_region),
        PROXY_TEST(outputs_land_in_columns_and_leave_the_rest_alone),
        PROXY_TEST(only_the_bytes_needed_are_sent),
        PROXY_TEST(a_request_longer_than_the_socket_holds_arrives_whole),
        PROXY_TEST(a_gradient_replaces_its_logits),
        PROXY_TEST(a_copied_call_in_place_survives_a_restart),
        PROXY_TEST(bad_outputs_are_refused_alike_and_nothing_is_written),
        PROXY_TEST(a_freed_call_writes_nothing),
        PROXY_TEST(a_cuda_region_is_refused_with_the_reason),
        PROXY_TEST(the_mode_follows_each_new_connection),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
