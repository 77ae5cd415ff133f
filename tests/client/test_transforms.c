/* The typed calls for the Radon transforms and for convolution, against the real kilnd. */
#include "tests/client/daemon.h"

#define TENSOR(data, ...) \
    (&(kiln_tensor){      \
        KILN_F32, sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t), {__VA_ARGS__}, {0}, false, data})

static const float counting[] = {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12}, turns[] = {0, 1};

static void a_result_chooses_the_size_of_a_projection(void **state) {
    kiln_client *client = ((real_daemon *)*state)->client;
    float sums[5], spread[6];
    assert_ok(kiln_radon(client, TENSOR(counting, 1, 2, 3), TENSOR(turns, 1), NULL, TENSOR(sums, 1, 1, 5)));
    assert_all_near(sums, (float[]){0, 5, 7, 9, 0}, 5);
    assert_ok(
        kiln_backproject(client, TENSOR(sums, 1, 1, 5), TENSOR(turns, 1), NULL, TENSOR(spread, 1, 2, 3)));
    assert_all_near(spread, (float[]){5, 7, 9, 5, 7, 9}, 6);
}

static void one_image_needs_no_batch(void **state) {
    kiln_client *client = ((real_daemon *)*state)->client;
    kiln_radon_options options = KILN_RADON_OPTIONS_INIT;
    options.offset = 1;
    float sums[5], spread[6];
    assert_ok(kiln_radon(client, TENSOR(counting, 2, 3), TENSOR(turns, 1), &options, TENSOR(sums, 1, 5)));
    assert_all_near(sums, (float[]){0, 0, 5, 7, 9}, 5);
    assert_ok(kiln_backproject(client, TENSOR(sums, 1, 5), TENSOR(turns, 1), &options, TENSOR(spread, 2, 3)));
    assert_all_near(spread, (float[]){5, 7, 9, 5, 7, 9}, 6);
    assert_fails(kiln_fbp(client, TENSOR(sums, 1, 5), TENSOR(turns, 1), NULL, TENSOR(spread, 1, 2, 3)),
                 KILN_BAD_ARGUMENT, "image: found the shape [1, 2, 3]");
}

static void fbp_sends_its_geometry_and_each_filter(void **state) {
    kiln_client *client = ((real_daemon *)*state)->client;
    static const char *const names[] = {"ramp", "shepp-logan", "cosine", "hamming", "hann", "none"};
    const kiln_tensor *sinogram = TENSOR(counting, 1, 2, 6), *angles = TENSOR(turns, 2);
    kiln_radon_options options = KILN_RADON_OPTIONS_INIT;
    options.spacing = 1.5;
    options.offset = -0.75;
    options.source_distance = 9;
    for (options.filter = KILN_FILTER_RAMP; options.filter <= KILN_FILTER_NONE; options.filter++) {
        float image[6];
        kiln_tensor expected;
        options.detector_distance = options.filter;
        assert_ok(kiln_fbp(client, sinogram, angles, &options, TENSOR(image, 1, 2, 3)));
        kiln_call *call = new_call(client, "fbp");
        kiln_set_tensor(call, "sinogram", sinogram);
        kiln_set_tensor(call, "angles", angles);
        kiln_set_int(call, "height", 2);
        kiln_set_int(call, "width", 3);
        kiln_set_float(call, "spacing", 1.5);
        kiln_set_float(call, "offset", -0.75);
        kiln_set_float(call, "source_distance", 9);
        kiln_set_float(call, "detector_distance", options.detector_distance);
        kiln_set_string(call, "filter", names[options.filter]);
        assert_ok(kiln_run(call));
        assert_ok(kiln_result_tensor(call, "image", &expected));
        assert_memory_equal(image, expected.data, sizeof image);
        kiln_call_free(call);
    }
}

static void fbp_adjoint_is_the_transpose_of_fbp(void **state) {
    kiln_client *client = ((real_daemon *)*state)->client;
    kiln_radon_options options = KILN_RADON_OPTIONS_INIT;
    options.filter = KILN_FILTER_HANN;
    const float pixel[] = {1}, bin[] = {0, 1, 0, 0};
    float weights[4], weight;
    assert_ok(
        kiln_fbp_adjoint(client, TENSOR(pixel, 1, 1), TENSOR(turns, 2), &options, TENSOR(weights, 2, 2)));
    assert_ok(kiln_fbp(client, TENSOR(bin, 2, 2), TENSOR(turns, 2), &options, TENSOR(&weight, 1, 1)));
    assert_true(weight > 0);
    assert_all_near(&weight, &weights[1], 1);
}

static void radon_mistakes_are_refused_by_name(void **state) {
    kiln_client *client = ((real_daemon *)*state)->client;
    float memory[6];
    const kiln_tensor *input = TENSOR(counting, 1, 2, 3), *angles = TENSOR(turns, 2),
                      *result = TENSOR(memory, 1, 2, 3);
    kiln_radon_options options = KILN_RADON_OPTIONS_INIT;
    assert_fails(kiln_radon(client, input, angles, NULL, NULL), KILN_BAD_ARGUMENT, "sinogram");
    assert_fails(kiln_radon(client, input, TENSOR(turns, 1), NULL, result), KILN_BAD_ARGUMENT,
                 "expected f32 [1, 1, 3]");
    assert_fails(kiln_fbp(client, input, angles, NULL, TENSOR(memory, 2, 1, 3)), KILN_BAD_ARGUMENT,
                 "expected f32 [1, 1, 3]");
    options.detector_distance = 5;
    assert_fails(kiln_radon(client, input, angles, &options, result), KILN_BAD_ARGUMENT, "source_distance");
    options.filter = KILN_FILTER_NONE;
    assert_fails(kiln_backproject(client, input, angles, &options, result), KILN_BAD_ARGUMENT, "filter");
    options.filter++;
    assert_fails(kiln_fbp(client, input, angles, &options, result), KILN_BAD_ARGUMENT, "options.filter");
}

/* Over 3 x 4, a kernel of 1 x 2 then sees rows 0 and 2, and columns -1 and 2, 0 and 3, and 1 and 4. */
static kiln_conv_options uneven(void) {
    kiln_conv_options options = KILN_CONV_OPTIONS_INIT;
    options.stride[0] = 2;
    options.padding[1] = 1;
    options.dilation[1] = 3;
    return options;
}

static void convolution_and_its_gradients_go_to_any_memory(void **state) {
    kiln_client *client = ((real_daemon *)*state)->client;
    kiln_region *region;
    assert_ok(kiln_region_create(client, sizeof counting, &region));
    float y[6], *dx = kiln_region_data(region), dw[2], db;
    const kiln_tensor *x = TENSOR(counting, 1, 1, 3, 4), *w = TENSOR(counting, 1, 1, 1, 2),
                      *dy = TENSOR(counting, 1, 1, 2, 3);
    kiln_conv_options options = uneven();
    assert_ok(kiln_conv2d(client, x, w, TENSOR(counting + 9, 1), &options, TENSOR(y, 1, 1, 2, 3)));
    assert_all_near(y, (float[]){16, 19, 12, 32, 43, 20}, 6);
    assert_ok(kiln_conv2d_backward(client, x, w, dy, &options, TENSOR(dx, 1, 1, 3, 4), TENSOR(dw, 1, 1, 1, 2),
                                   NULL));
    assert_all_near(dx, (float[]){2, 3, 2, 4, 0, 0, 0, 0, 5, 6, 8, 10}, 12);
    assert_all_near(dw, (float[]){113, 115}, 2);
    assert_ok(kiln_conv2d_backward(client, x, w, dy, &options, NULL, NULL, TENSOR(&db, 1)));
    assert_all_near(&db, (float[]){21}, 1);
    kiln_region_free(region);
}

static void convolution_mistakes_are_refused_by_name(void **state) {
    kiln_client *client = ((real_daemon *)*state)->client;
    float memory[6];
    const kiln_tensor *x = TENSOR(counting, 1, 1, 3, 4), *w = TENSOR(counting, 1, 1, 1, 2),
                      *y = TENSOR(memory, 1, 1, 2, 3);
    kiln_conv_options options = uneven();
    assert_fails(kiln_conv2d(client, x, w, NULL, NULL, y), KILN_BAD_ARGUMENT, "expected f32 [1, 1, 3, 3]");
    assert_fails(kiln_conv2d(client, w, x, NULL, NULL, y), KILN_BAD_ARGUMENT, "w: found a kernel that spans");
    options.groups = 2;
    assert_fails(kiln_conv2d(client, x, w, NULL, &options, y), KILN_BAD_ARGUMENT, "groups");
    options.stride[1] = 0;
    assert_fails(kiln_conv2d(client, x, w, NULL, &options, y), KILN_BAD_ARGUMENT, "stride");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        DAEMON_TEST(a_result_chooses_the_size_of_a_projection),
        DAEMON_TEST(one_image_needs_no_batch),
        DAEMON_TEST(fbp_sends_its_geometry_and_each_filter),
        DAEMON_TEST(fbp_adjoint_is_the_transpose_of_fbp),
        DAEMON_TEST(radon_mistakes_are_refused_by_name),
        DAEMON_TEST(convolution_and_its_gradients_go_to_any_memory),
        DAEMON_TEST(convolution_mistakes_are_refused_by_name),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
