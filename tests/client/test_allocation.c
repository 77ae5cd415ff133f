/* Fails each of the library's allocations in turn, through the linker's --wrap. */
#include "client/remote/state.h"
#include "tests/client/daemon.h"

#include <math.h>

static struct {
    long made;
    long first_to_fail;
    long last_to_fail;
    long live;
} allocations;

void *__real_malloc(size_t size);
void *__real_calloc(size_t count, size_t size);
void *__real_realloc(void *memory, size_t size);
void __real_free(void *memory);
void *__wrap_malloc(size_t size);
void *__wrap_calloc(size_t count, size_t size);
void *__wrap_realloc(void *memory, size_t size);
void __wrap_free(void *memory);

static bool grant(bool is_new) {
    allocations.made++;
    if (allocations.made >= allocations.first_to_fail && allocations.made <= allocations.last_to_fail)
        return false;
    allocations.live += is_new;
    return true;
}

void *__wrap_malloc(size_t size) {
    return grant(true) ? __real_malloc(size) : NULL;
}

void *__wrap_calloc(size_t count, size_t size) {
    return grant(true) ? __real_calloc(count, size) : NULL;
}

void *__wrap_realloc(void *memory, size_t size) {
    return grant(!memory) ? __real_realloc(memory, size) : NULL;
}

void __wrap_free(void *memory) {
    allocations.live -= memory != NULL;
    __real_free(memory);
}

enum { PAIRS = 20, BOXES = 2 * PAIRS, ROWS_OF_A_LARGE_REPLY = 20000 };

static int failures;

static bool succeeds(kiln_status status) {
    if (status != KILN_OK) {
        assert_fails(status, KILN_OUT_OF_MEMORY, "no memory left");
        failures++;
    }
    return status == KILN_OK;
}

static void suppress(kiln_client *client, float *shared, int64_t padded_rows) {
    float private_scores[BOXES];
    fill_pairs(shared, private_scores, PAIRS);
    kiln_tensor boxes = kiln_tensor_of(shared, KILN_F32, 2, (int64_t[]){BOXES, 4});
    kiln_tensor scores = floats(private_scores, BOXES);
    kiln_tensor indices =
        kiln_tensor_of(shared + (size_t)4 * BOXES, KILN_I32, 2, (int64_t[]){1, padded_rows});
    kiln_nms_options options = KILN_NMS_OPTIONS_INIT;
    options.padded = true;
    options.max_total = padded_rows;

    kiln_call *call;
    const kiln_detections *kept;
    if (!succeeds(kiln_nms_call(client, &boxes, &scores, &options, &call)))
        return;
    kiln_set_output(call, "indices", &indices);
    if (succeeds(kiln_run(call)) && succeeds(kiln_nms_result(call, &kept))) {
        assert_pairs_kept(kept, PAIRS);
        succeeds(kiln_submit(call)); /* so that freeing it has to cancel it */
    }
    kiln_call_free(call);
}

static void take_a_loss(kiln_client *client, float *shared) {
    static const float zeros[2];
    float cost = 0;
    kiln_tensor logits = kiln_tensor_of(zeros, KILN_F32, 3, (int64_t[]){1, 1, 2}), grad = logits;
    kiln_tensor labels = kiln_tensor_of((int32_t[]){1}, KILN_I32, 2, (int64_t[]){1, 1}),
                loss = floats(&cost, 1);
    grad.data = shared;
    if (!succeeds(kiln_ctc_loss(client, &logits, &labels, NULL, &loss, &grad)))
        return;
    assert_all_near(&cost, &(float){logf(2)}, 1);
    assert_all_near(shared, (float[]){0.5F, -0.5F}, 2);
}

static void use_the_library(const real_daemon *kilnd) {
    kiln_options options = options_for(&kilnd->place);
    options.reconnect_ms = 0;
    kiln_client *client;
    kiln_region *region;
    if (!succeeds(kiln_connect(&options, &client)))
        return;
    if (succeeds(kiln_region_create(client, sizeof(float) * (4 * BOXES + ROWS_OF_A_LARGE_REPLY), &region))) {
        take_a_loss(client, kiln_region_data(region));
        suppress(client, kiln_region_data(region), ROWS_OF_A_LARGE_REPLY);
        shutdown(((remote_client *)client)->conn.socket, SHUT_RDWR);
        suppress(client, kiln_region_data(region), PAIRS);
        succeeds(kiln_region_unmap(region, PATIENCE_MS));
        kiln_region_free(region);
    }
    kiln_close(client);
}

static void fail_each_in_turn(const real_daemon *kilnd, long run_length) {
    long live = allocations.live, first = 0;
    int descriptors = open_descriptors();
    failures = 0;
    do {
        first++;
        allocations.made = 0;
        allocations.first_to_fail = first;
        allocations.last_to_fail = first + run_length - 1;
        use_the_library(kilnd);
        allocations.last_to_fail = 0;
        assert_int_equal(allocations.live, live);
    } while (allocations.made >= first);
    assert_true(failures > 20);
    assert_int_equal(open_descriptors(), descriptors);
    assert_int_equal(mapped_regions(), 0);
}

static void one_failure_is_reported_and_leaks_nothing(void **state) {
    fail_each_in_turn(*state, 1);
}

static void lasting_failure_is_reported_and_leaks_nothing(void **state) {
    fail_each_in_turn(*state, INT32_MAX / 2);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        DAEMON_TEST(one_failure_is_reported_and_leaks_nothing),
        DAEMON_TEST(lasting_failure_is_reported_and_leaks_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
