/* CUDA regions, and unmapping. Pages that fault when touched stand for the GPU's memory, as they do for real.
 */
#include "tests/client/mock.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { GPU_BYTES = 1 << 20, REGION = 7 };

static const char handle[KILN_CUDA_HANDLE_BYTES] = "a handle\0with a zero in it";
static const char uuid[KILN_CUDA_UUID_BYTES] = "some GPU";
static char *gpu;

static int reserve_gpu_addresses(void **state) {
    (void)state;
    gpu = mmap(NULL, GPU_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return gpu == MAP_FAILED;
}

typedef struct mapping {
    mock_daemon *mock;
    pthread_t thread;
    kiln_region *region;
    kiln_status status;
    char message[256];
} mapping;

static void *map_in_thread(void *argument) {
    mapping *order = argument;
    order->status = kiln_region_map_cuda(order->mock->client, handle, uuid, gpu, &order->region);
    snprintf(order->message, sizeof order->message, "%s", kiln_last_error());
    return NULL;
}

static void assert_bin(const mock_daemon *mock, const char *name, const char *bytes, size_t length) {
    const msgpack_object *value = mock_parameter(mock, name);
    require(value && value->type == MSGPACK_OBJECT_BIN && value->via.bin.size == length);
    assert_memory_equal(value->via.bin.ptr, bytes, length);
}

static uint64_t expect_mapping(mock_daemon *mock) {
    uint64_t id = mock_expect(mock, "region.map_cuda");
    assert_bin(mock, "handle", handle, sizeof handle);
    assert_bin(mock, "device", uuid, sizeof uuid);
    return id;
}

static void answer_mapping(mock_daemon *mock, uint64_t id, uint64_t region_id, uint64_t size) {
    writer reply = mock_begin_reply(id, 2);
    write_uint_field(&reply, "region", region_id);
    write_uint_field(&reply, "size", size);
    mock_send_reply(mock, &reply);
}

static uint64_t begin_mapping(mock_daemon *mock, mapping *order) {
    order->mock = mock;
    mock->runs_client = false;
    require(pthread_create(&order->thread, NULL, map_in_thread, order) == 0);
    return expect_mapping(mock);
}

static kiln_status end_mapping(mapping *order) {
    pthread_join(order->thread, NULL);
    order->mock->runs_client = true;
    return order->status;
}

static kiln_region *gpu_region(mock_daemon *mock, uint64_t region_id) {
    mapping order;
    answer_mapping(mock, begin_mapping(mock, &order), region_id, GPU_BYTES);
    assert_ok(end_mapping(&order));
    return order.region;
}

static kiln_call *call_on(mock_daemon *mock, const void *data, int64_t count) {
    kiln_tensor tensor = floats(data, count);
    kiln_call *call = new_call(mock->client, "work");
    kiln_set_tensor(call, "x", &tensor);
    return call;
}

static void serve(mock_daemon *mock, kiln_call *call, uint64_t region_id) {
    mock_answer(mock, mock_expect(mock, "work"), "value", 42);
    descriptor sent = mock_tensor(mock, "x");
    assert_true(sent.in_region);
    assert_int_equal(sent.region, region_id);
    assert_int_equal(result_int(call, "value"), 42);
}

static void assert_refused(kiln_call *call, const char *text) {
    assert_fails(kiln_submit(call), KILN_BAD_ARGUMENT, text);
    kiln_call_free(call);
}

static void tensors_go_by_reference_within_the_size_that_the_daemon_gave(void **state) {
    mock_daemon *mock = *state;
    kiln_region *region = gpu_region(mock, REGION);
    assert_int_equal(mock->descriptor, -1);
    assert_ptr_equal(kiln_region_data(region), gpu);
    assert_int_equal(kiln_region_size(region), GPU_BYTES);

    kiln_call *call = call_on(mock, gpu + GPU_BYTES - 16, 4);
    assert_ok(kiln_submit(call));
    serve(mock, call, REGION);
    assert_int_equal(mock_tensor(mock, "x").offset, GPU_BYTES - 16);
    kiln_call_free(call);
    assert_refused(call_on(mock, gpu + GPU_BYTES - 16, 5), "leave their region");

    kiln_region_free(region);
    mock_expect(mock, "region.unmap");
    assert_int_equal(mock_uint(mock, "region"), REGION);
    assert_int_equal(mprotect(gpu, GPU_BYTES, PROT_NONE), 0); /* the addresses are still the caller's */
}

static void a_failed_mapping_leaves_no_region(void **state) {
    mock_daemon *mock = *state;
    mapping order;
    mock_refuse(mock, begin_mapping(mock, &order), "unsupported", "no such GPU");
    assert_int_equal(end_mapping(&order), KILN_UNSUPPORTED);
    assert_string_equal(order.message, "no such GPU");
    assert_null(order.region);

    mock_answer(mock, begin_mapping(mock, &order), "region", REGION);
    assert_int_equal(end_mapping(&order), KILN_BAD_REPLY);
    answer_mapping(mock, begin_mapping(mock, &order), REGION, 0);
    assert_int_equal(end_mapping(&order), KILN_BAD_REPLY);

    kiln_region *region;
    assert_fails(kiln_region_map_cuda(NULL, handle, uuid, gpu, &region), KILN_BAD_ARGUMENT, "NULL");
    assert_fails(kiln_region_map_cuda(mock->client, NULL, uuid, gpu, &region), KILN_BAD_ARGUMENT, "NULL");
    assert_fails(kiln_region_map_cuda(mock->client, handle, NULL, gpu, &region), KILN_BAD_ARGUMENT, "NULL");
    assert_fails(kiln_region_map_cuda(mock->client, handle, uuid, NULL, &region), KILN_BAD_ARGUMENT, "NULL");
    assert_fails(kiln_region_map_cuda(mock->client, handle, uuid, gpu, NULL), KILN_BAD_ARGUMENT, "NULL");
    assert_fails(kiln_region_unmap(NULL, 0), KILN_BAD_ARGUMENT, "NULL");
    assert_refused(call_on(mock, gpu, 4), "is in no region");
    mock_expect_nothing(mock);
}

static void a_large_tensor_that_was_never_mapped_is_an_error(void **state) {
    assert_refused(call_on(*state, gpu + 2, 8400), "call kiln_region_map_cuda first");
}

static void host_memory_is_still_copied_beside_a_cuda_region(void **state) {
    mock_daemon *mock = *state;
    kiln_region *region = gpu_region(mock, REGION);
    const float values[] = {0, 1};
    for (int first = 0; first < 2; first++) {
        kiln_call *call = call_on(mock, values + first, 1);
        assert_ok(kiln_submit(call));
        mock_answer(mock, mock_expect(mock, "work"), "value", 42);
        assert_memory_equal(mock_tensor(mock, "x").data, values + first, sizeof *values);
        assert_ok(kiln_wait(call, PATIENCE_MS));
        kiln_call_free(call);
    }
    kiln_region_free(region);
}

static void a_new_daemon_gets_the_handle_again(void **state) {
    mock_daemon *mock = *state;
    kiln_region *region = gpu_region(mock, REGION);
    kiln_call *call = call_on(mock, gpu, 4);
    assert_ok(kiln_submit(call));
    mock_expect(mock, "work");
    mock_restart(mock);
    answer_mapping(mock, expect_mapping(mock), 1, GPU_BYTES);
    serve(mock, call, 1);

    assert_ok(kiln_submit(call));
    mock_restart(mock);
    mock_refuse(mock, expect_mapping(mock), "unsupported", "no GPU");
    assert_fails(kiln_wait(call, PATIENCE_MS), KILN_UNSUPPORTED, "could not be mapped again: no GPU");
    kiln_call_free(call);
    kiln_region_free(region);
}

static void a_reused_address_belongs_to_the_newest_living_region(void **state) {
    mock_daemon *mock = *state;
    kiln_region *older = gpu_region(mock, 1), *newer = gpu_region(mock, 2);
    kiln_call *first = call_on(mock, gpu, 4);
    kiln_region_free(newer);
    kiln_call *second = call_on(mock, gpu, 4);
    assert_ok(kiln_submit(first));
    serve(mock, first, 2);
    assert_ok(kiln_submit(second));
    serve(mock, second, 1);
    kiln_call_free(first);
    kiln_call_free(second);
    kiln_region_free(older);
}

static void unmapping_waits_for_calls_and_then_for_the_daemon(void **state) {
    mock_daemon *mock = *state;
    kiln_region *region = gpu_region(mock, REGION);
    kiln_call *call = call_on(mock, gpu, 4), *dropped = call_on(mock, gpu, 4), *finished;
    assert_ok(kiln_submit(call));
    assert_ok(kiln_submit(dropped));
    uint64_t call_id = mock_expect(mock, "work"), dropped_id = mock_expect(mock, "work");
    kiln_call_free(dropped);
    mock_answer(mock, mock_expect(mock, "cancel"), "id", dropped_id);
    mock_answer(mock, call_id, "value", 42);
    assert_fails(kiln_region_unmap(region, 0), KILN_PENDING, "calls that use the region");
    assert_ok(kiln_next(mock->client, 0, &finished));
    assert_ptr_equal(finished, call);

    mock_refuse(mock, dropped_id, "cancelled", "as asked");
    assert_fails(kiln_region_unmap(region, 0), KILN_PENDING, "has not let go");
    assert_fails(kiln_region_unmap(region, 0), KILN_PENDING, "has not let go");
    mock_answer(mock, mock_expect(mock, "region.unmap"), "value", 0);
    assert_int_equal(mock_uint(mock, "region"), REGION);
    assert_ok(kiln_region_unmap(region, PATIENCE_MS));
    assert_ok(kiln_region_unmap(region, 0));

    assert_int_equal(result_int(call, "value"), 42);
    assert_refused(call, "has been unmapped");
    assert_refused(call_on(mock, gpu, 4), "is in no region");
    kiln_region_free(region);
    mock_expect_nothing(mock);
}

static void an_unmapping_never_reaches_the_next_daemon(void **state) {
    mock_daemon *mock = *state;
    kiln_region *region = gpu_region(mock, REGION);
    assert_fails(kiln_region_unmap(region, 0), KILN_PENDING, "has not let go");
    mock_expect(mock, "region.unmap");
    mock_hang_up(mock);
    assert_ok(kiln_region_unmap(region, PATIENCE_MS));
    kiln_region_free(region);

    kiln_call *call = submitted(mock->client, "other");
    mock_restart(mock);
    mock_expect(mock, "other");
    kiln_call_free(call);
}

static void an_unmapped_host_region_is_ordinary_memory(void **state) {
    mock_daemon *mock = *state;
    kiln_region *region = mock_region(mock, 64, REGION);
    assert_fails(kiln_region_unmap(region, 0), KILN_PENDING, "has not let go");
    mock_expect(mock, "region.unmap");
    kiln_call *call = call_on(mock, kiln_region_data(region), 4);
    assert_ok(kiln_submit(call));
    mock_expect(mock, "work");
    assert_false(mock_tensor(mock, "x").in_region);
    kiln_call_free(call);
    kiln_region_free(region);
}

enum { COUNTS, INDICES, CLASSES, SCORES, COLUMNS, ALL_ON_GPU = (1 << COLUMNS) - 1, COLUMN_BYTES = 64 };

/* Serves a result of one row, whose columns lie on the GPU where `on_gpu` has their bit. */
static kiln_status nms_with_outputs(mock_daemon *mock, unsigned on_gpu, int32_t count, int32_t index) {
    static const char *const names[COLUMNS] = {"counts", "indices", "classes", "scores"};
    const int32_t values[COLUMNS] = {count, index};
    kiln_tensor boxes = kiln_tensor_of(gpu + 1024, KILN_F32, 2, (int64_t[]){3, 4}),
                scores = floats(gpu + 2048, 3);
    kiln_call *call;
    assert_ok(kiln_nms_call(mock->client, &boxes, &scores, NULL, &call));
    for (size_t i = 0; i < COLUMNS; i++) {
        kiln_tensor output =
            kiln_tensor_of(gpu + i * COLUMN_BYTES, i == SCORES ? KILN_F32 : KILN_I32, 1, (int64_t[]){3});
        if (on_gpu & 1U << i)
            kiln_set_output(call, names[i], &output);
    }
    assert_ok(kiln_submit(call));

    writer reply = mock_begin_reply(mock_expect(mock, "nms"), COLUMNS);
    for (size_t i = 0; i < COLUMNS; i++) {
        layout column = {i == SCORES ? KILN_F32 : KILN_I32, 1, {1}, {1}};
        write_string(&reply, names[i]);
        if (on_gpu & 1U << i)
            descriptor_write_region(&reply, &column, REGION, i * COLUMN_BYTES);
        else
            memcpy(descriptor_write_inline(&reply, &column, sizeof *values), &values[i], sizeof *values);
    }
    mock_send_reply(mock, &reply);
    assert_ok(kiln_wait(call, PATIENCE_MS));

    const kiln_detections *kept;
    kiln_status status = kiln_nms_result(call, &kept);
    if (status == KILN_OK) {
        const void *columns[COLUMNS] = {kept->counts, kept->indices, kept->classes, kept->scores};
        assert_true(kept->images == 1 && kept->rows == 1);
        for (size_t i = 0; i < COLUMNS; i++)
            assert_int_equal(columns[i] == gpu + i * COLUMN_BYTES, on_gpu >> i & 1);
    }
    kiln_call_free(call);
    return status;
}

static void results_on_the_gpu_are_described_and_the_others_checked(void **state) {
    mock_daemon *mock = *state;
    kiln_region *region = gpu_region(mock, REGION);
    for (unsigned on_gpu = 0; on_gpu <= ALL_ON_GPU; on_gpu++)
        assert_ok(nms_with_outputs(mock, on_gpu, 1, 2));
    assert_fails(nms_with_outputs(mock, 1 << COUNTS, 1, 3), KILN_BAD_REPLY, "do not fit");
    assert_fails(nms_with_outputs(mock, 1 << COUNTS, 1, -1), KILN_BAD_REPLY, "do not fit");
    assert_fails(nms_with_outputs(mock, 1 << INDICES, 2, 0), KILN_BAD_REPLY, "do not fit");
    kiln_region_free(region);
}

static void a_loss_passes_gpu_memory_by_reference_and_brings_its_costs_to_the_host(void **state) {
    mock_daemon *mock = *state;
    kiln_region *region = gpu_region(mock, REGION);
    float cost = 0;
    kiln_tensor logits = kiln_tensor_of(gpu + 64, KILN_BF16, 3, (int64_t[]){1, 4, 8});
    kiln_tensor labels = kiln_tensor_of(gpu, KILN_I64, 2, (int64_t[]){1, 2}), loss = floats(&cost, 1);
    kiln_call *call;
    assert_ok(kiln_ctc_loss_call(mock->client, &logits, &labels, NULL, &loss, &logits, &call));
    assert_ok(kiln_submit(call));
    writer reply = mock_begin_reply(mock_expect(mock, "ctc_loss"), 2);
    descriptor grad = mock_output(mock, "grad");
    assert_int_equal(mock_tensor(mock, "labels").region, REGION);
    assert_int_equal(mock_tensor(mock, "logits").offset, 64);
    assert_true(grad.region == REGION && grad.offset == 64);
    write_string(&reply, "grad");
    descriptor_write_region(&reply, &grad.layout, REGION, grad.offset);
    write_string(&reply, "loss");
    memcpy(descriptor_write_inline(&reply, &(layout){KILN_F32, 1, {1}, {1}}, sizeof cost), &(float){2.5F},
           sizeof cost);
    mock_send_reply(mock, &reply);
    assert_ok(kiln_wait(call, PATIENCE_MS));
    assert_true(cost == 2.5F);
    kiln_call_free(call);
    kiln_region_free(region);

    kiln_tensor on_host = kiln_tensor_of(&cost, KILN_F32, 3, (int64_t[]){1, 1, 1}), unmapped = floats(gpu, 1);
    labels = kiln_tensor_of(NULL, KILN_I32, 2, (int64_t[]){1, 0});
    assert_fails(kiln_ctc_loss(mock->client, &on_host, &labels, NULL, &unmapped, NULL), KILN_BAD_ARGUMENT,
                 "in no region");
}

typedef enum ending { TIME_OUT, FREE_CALL, FREE_REGION, CLOSE, BAD_REPLY, ENDING_COUNT } ending;

typedef struct writer_of_gpu {
    ending how;
    kiln_client *client;
    kiln_region *region;
    kiln_call *call;
    atomic_bool has_returned;
} writer_of_gpu;

static void *write_and_end(void *argument) {
    writer_of_gpu *own = argument;
    if (own->how == TIME_OUT || own->how == BAD_REPLY)
        kiln_run(own->call);
    else
        kiln_submit(own->call);
    if (own->how == FREE_CALL)
        kiln_call_free(own->call);
    else if (own->how == FREE_REGION)
        kiln_region_free(own->region);
    else if (own->how == CLOSE)
        kiln_close(own->client);
    own->has_returned = true;
    return NULL;
}

static void nothing_returns_while_the_daemon_may_write_gpu_memory(void **state) {
    enum { TIMEOUT_MS = 500, PAST_THE_GRACE_US = 200000 };
    mock_daemon *mock = *state;
    for (ending how = 0; how < ENDING_COUNT; how++) {
        kiln_options options = options_for(&mock->place);
        options.timeout_ms = how == TIME_OUT ? TIMEOUT_MS : PATIENCE_MS;
        mock_connect(mock, &options);
        writer_of_gpu own = {how, mock->client, gpu_region(mock, REGION), new_call(mock->client, "work"),
                             false};
        kiln_tensor output = floats(gpu, 4);
        kiln_set_output(own.call, "y", &output);
        mock->runs_client = false;
        pthread_t thread;
        require(pthread_create(&thread, NULL, write_and_end, &own) == 0);
        uint64_t id = mock_expect(mock, "work");
        if (how == BAD_REPLY)
            mock_answer(mock, id + 1, "value", 0);
        else if (how != FREE_REGION)
            mock_expect(mock, "cancel");
        usleep(PAST_THE_GRACE_US);
        bool was_early = own.has_returned;
        if (how == BAD_REPLY)
            mock_hang_up(mock);
        else
            mock_refuse(mock, id, "cancelled", "at last");
        pthread_join(thread, NULL);
        assert_false(was_early);

        if (how == CLOSE)
            mock->client = NULL;
        if (how != FREE_CALL)
            kiln_call_free(own.call);
        if (how != FREE_REGION)
            kiln_region_free(own.region);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        MOCK_TEST(nothing_returns_while_the_daemon_may_write_gpu_memory),
        MOCK_TEST(tensors_go_by_reference_within_the_size_that_the_daemon_gave),
        MOCK_TEST(a_failed_mapping_leaves_no_region),
        MOCK_TEST(a_large_tensor_that_was_never_mapped_is_an_error),
        MOCK_TEST(host_memory_is_still_copied_beside_a_cuda_region),
        MOCK_TEST(a_new_daemon_gets_the_handle_again),
        MOCK_TEST(a_reused_address_belongs_to_the_newest_living_region),
        MOCK_TEST(unmapping_waits_for_calls_and_then_for_the_daemon),
        MOCK_TEST(an_unmapping_never_reaches_the_next_daemon),
        MOCK_TEST(an_unmapped_host_region_is_ordinary_memory),
        MOCK_TEST(results_on_the_gpu_are_described_and_the_others_checked),
        MOCK_TEST(a_loss_passes_gpu_memory_by_reference_and_brings_its_costs_to_the_host),
    };
    return cmocka_run_group_tests(tests, reserve_gpu_addresses, NULL);
}
