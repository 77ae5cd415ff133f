/* The typed NMS call's variants against the real daemon, directly and behind a proxy. */
#include "tests/client/daemon.h"
#include "tests/client/relay.h"

#include <math.h>
#include <string.h>

/* Enough that kiln_nms has the result written to a region of its own. */
enum { PAIRS = 2100, BOXES = 2 * PAIRS, VALUES = 5 };

typedef struct scene {
    float boxes[BOXES][VALUES], scores[BOXES];
    float kept_boxes[BOXES][VALUES];
    int32_t parents[BOXES];
} scene;

static kiln_region *turned_pairs(kiln_client *client) {
    static float corners[BOXES][4];
    kiln_region *region;
    assert_ok(kiln_region_create(client, sizeof(scene), &region));
    scene *made = kiln_region_data(region);
    fill_pairs(*corners, made->scores, PAIRS);
    for (int box = 0; box < BOXES; box++)
        memcpy(made->boxes[box], (float[]){corners[box][0], corners[box][1], 10, 9, 0.3F},
               sizeof *made->boxes);
    return region;
}

static void assert_rotated_result(const kiln_detections *kept, const scene *given) {
    assert_pairs_kept(kept, PAIRS);
    assert_int_equal(kept->box_values, VALUES);
    for (int64_t pair = 0; pair < PAIRS; pair++)
        assert_memory_equal(kept->boxes + pair * VALUES, given->boxes[2 * pair + 1], sizeof *given->boxes);
    for (int box = 0; box < BOXES; box++)
        assert_int_equal(kept->parents[box], box | 1);
}

static void assert_rotated_boxes_and_parents_work(kiln_client *client) {
    kiln_region *region = turned_pairs(client);
    scene *given = kiln_region_data(region);
    kiln_tensor boxes = kiln_tensor_of(given->boxes, KILN_F32, 2, (int64_t[]){BOXES, VALUES});
    kiln_tensor scores = floats(given->scores, BOXES);
    kiln_nms_options options = KILN_NMS_OPTIONS_INIT;
    options.box_format = KILN_CXCYWHA;
    options.overlap = KILN_OVERLAP_IOS;
    options.return_boxes = options.return_parents = true;

    const kiln_detections *kept;
    const int64_t caps[] = {KILN_NO_LIMIT, PAIRS, BOXES};
    for (size_t i = 0; i < sizeof caps / sizeof *caps; i++) {
        options.max_total = caps[i];
        options.padded = caps[i] == BOXES;
        assert_ok(kiln_nms(client, &boxes, &scores, &options, &kept));
        assert_rotated_result(kept, given);
        kiln_detections_free(kept);
    }

    options.padded = false;
    kiln_tensor kept_boxes = kiln_tensor_of(given->kept_boxes, KILN_F32, 2, boxes.shape);
    kiln_tensor parents = kiln_tensor_of(given->parents, KILN_I32, 1, scores.shape);
    kiln_call *call, *finished;
    assert_ok(kiln_nms_call(client, &boxes, &scores, &options, &call));
    kiln_set_output(call, "boxes", &kept_boxes);
    kiln_set_output(call, "parents", &parents);
    assert_ok(kiln_submit(call));
    assert_ok(kiln_next(client, PATIENCE_MS, &finished));
    assert_ok(kiln_nms_result(finished, &kept));
    assert_rotated_result(kept, given);
    assert_ptr_equal(kept->boxes, given->kept_boxes);
    assert_ptr_equal(kept->parents, given->parents);
    kiln_call_free(call);
    kiln_region_free(region);
}

static void rotated_boxes_and_parents_come_back(void **state) {
    assert_rotated_boxes_and_parents_work(((real_daemon *)*state)->client);
}

static void they_come_back_through_a_proxy(void **state) {
    socket_place front = socket_place_make();
    pid_t relay = relay_start(front.path, ((real_daemon *)*state)->place.path);
    kiln_options options = options_for(&front);
    kiln_client *client;
    assert_ok(kiln_connect(&options, &client));
    assert_rotated_boxes_and_parents_work(client);
    kiln_close(client);
    relay_stop(relay);
    socket_place_remove(&front);
}

/* Of two boxes with an IoU of 0.6, a DIoU of 0.56 and an IoS of 0.75. */
static kiln_status suppress_two(void **state, const kiln_nms_options *options, const kiln_detections **kept) {
    static const float corners[] = {0, 0, 4, 0.25F, 1, 0, 5, 0.25F}, values[] = {1, 0.5F};
    kiln_tensor boxes = kiln_tensor_of(corners, KILN_F32, 2, (int64_t[]){2, 4}), scores = floats(values, 2);
    return kiln_nms(((real_daemon *)*state)->client, &boxes, &scores, options, kept);
}

static void each_option_reaches_the_daemon(void **state) {
    const struct {
        double threshold, sigma;
        kiln_overlap overlap;
        kiln_soft soft;
        float second_score; /* 0: dropped */
    } cases[] = {
        {0.58, 0, KILN_OVERLAP_IOU, KILN_SOFT_NONE, 0},
        {0.58, 0, KILN_OVERLAP_DIOU, KILN_SOFT_NONE, 0.5F},
        {0.7, 0, KILN_OVERLAP_IOS, KILN_SOFT_NONE, 0},
        {0.5, 0, KILN_OVERLAP_IOU, KILN_SOFT_LINEAR, 0.2F},
        {0.5, 0, KILN_OVERLAP_IOU, KILN_SOFT_GAUSSIAN, 0.5F * expf(-0.72F)},
        {0.5, 0.36, KILN_OVERLAP_IOU, KILN_SOFT_GAUSSIAN, 0.5F * expf(-1)},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        kiln_nms_options options = KILN_NMS_OPTIONS_INIT;
        options.iou_threshold = cases[i].threshold;
        options.sigma = cases[i].sigma;
        options.overlap = cases[i].overlap;
        options.soft = cases[i].soft;
        const kiln_detections *kept;
        assert_ok(suppress_two(state, &options, &kept));
        assert_int_equal(kept->rows, cases[i].second_score > 0 ? 2 : 1);
        assert_all_near(kept->scores, (float[]){1, cases[i].second_score}, (int)kept->rows);
        assert_true(!kept->parents && kept->box_values == 0);
        kiln_detections_free(kept);
    }
}

static void bad_options_are_named(void **state) {
    const kiln_detections *kept;
    kiln_nms_options options = KILN_NMS_OPTIONS_INIT;
    options.soft = KILN_SOFT_GAUSSIAN;
    options.sigma = -1;
    assert_fails(suppress_two(state, &options, &kept), KILN_BAD_ARGUMENT, "sigma");
    options.soft = (kiln_soft)3;
    assert_fails(suppress_two(state, &options, &kept), KILN_BAD_ARGUMENT, "options.soft: found 3");
    options.overlap = (kiln_overlap)-1;
    assert_fails(suppress_two(state, &options, &kept), KILN_BAD_ARGUMENT, "options.overlap: found -1");
}

/* The structs of kiln.h before it had the variants. Programs in use hold them so: never edit these. */
typedef struct first_options {
    size_t struct_size;
    double iou_threshold, score_threshold;
    int64_t max_per_class, max_total;
    const kiln_tensor *classes, *objectness, *score_thresholds;
    int box_format, backend;
    bool best_class, class_agnostic, return_boxes, padded, reserved[4];
} first_options;

typedef struct first_detections {
    int64_t images, rows;
    const int32_t *counts, *indices, *classes;
    const float *scores, *boxes;
    kiln_call *call;
} first_detections;

static void a_program_built_before_the_variants_still_works(void **state) {
    union {
        first_options first;
        kiln_nms_options present;
    } options;
    /* What follows the shorter struct in that program's memory is not zeros. */
    memset(&options, 0xff, sizeof options);
    const first_options built = {.struct_size = sizeof built,
                                 .iou_threshold = 0.58,
                                 .score_threshold = -INFINITY,
                                 .max_per_class = -1,
                                 .max_total = 3,
                                 .return_boxes = true,
                                 .padded = true};
    memcpy(&options, &built, sizeof built);
    const kiln_detections *kept;
    assert_ok(suppress_two(state, &options.present, &kept));
    first_detections seen;
    memcpy(&seen, kept, sizeof seen);
    assert_true(seen.images == 1 && seen.rows == 3 && seen.counts[0] == 1);
    assert_memory_equal(seen.indices, ((int32_t[]){0, -1, -1}), 3 * sizeof(int32_t));
    assert_all_near(seen.scores, (float[]){1, 0, 0}, 3);
    assert_all_near(seen.boxes, (float[12]){0, 0, 4, 0.25F}, 12);
    kiln_call_free(seen.call);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        DAEMON_TEST(rotated_boxes_and_parents_come_back),
        DAEMON_TEST(they_come_back_through_a_proxy),
        DAEMON_TEST(each_option_reaches_the_daemon),
        DAEMON_TEST(bad_options_are_named),
        DAEMON_TEST(a_program_built_before_the_variants_still_works),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
