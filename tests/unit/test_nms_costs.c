/* What a request's cap, and the length of its result, say about its cost. */
#include "kernels/nms/nms.h"
#include "tests/support/testing.h"

enum { BOXES = 8400, CLASSES = 80, NO_CAP = -1 };

static op_job *planned(int64_t max_total, bool has_threshold) {
    static op_job job;
    job = (op_job){0};
    job.args[NMS_BOXES] = (op_arg){true, true, .tensor.layout = {KILN_F32, 2, {BOXES, 4}, {4, 1}}};
    job.args[NMS_SCORES] =
        (op_arg){true, true, .tensor.layout = {KILN_F16, 2, {BOXES, CLASSES}, {CLASSES, 1}}};
    job.args[NMS_IOU_THRESHOLD] = job.args[NMS_SCORE_THRESHOLD] = (op_arg){.present = true, .real = 0.5};
    job.args[NMS_MAX_TOTAL] = (op_arg){.present = max_total != NO_CAP, .integer = max_total};
    job.args[NMS_SCORE_THRESHOLD].present = has_threshold;
    assert_true(nms_op.plan(&job));
    return &job;
}

/* The CPU's reviewed estimate over the planned one. */
static double weight_after(int64_t max_total, int64_t rows) {
    op_job *job = planned(max_total, true);
    nms_add_rows(job, rows);
    double duration_us[BACKEND_COUNT];
    nms_op.review(job, duration_us);
    return duration_us[BACKEND_CPU] / job->cost_us[BACKEND_CPU];
}

TEST(few_rows_lower_the_estimate_and_many_raise_it) {
    assert_true(weight_after(NO_CAP, 0) < 0.1);
    assert_true(weight_after(NO_CAP, BOXES * CLASSES / 2) > 10);
}

TEST(a_cap_that_was_reached_says_nothing) {
    assert_true(weight_after(300, 300) == 1);
    assert_true(weight_after(300, 10) < 0.5);
}

TEST(a_cap_spares_the_cpu_most_candidates_but_not_in_the_worst_case) {
    double with_threshold_us = planned(300, true)->cost_us[BACKEND_CPU];
    const op_job *without = planned(300, false);
    assert_true(without->cost_us[BACKEND_CPU] < 2 * with_threshold_us);
    assert_true(without->worst_cpu_us > 10 * with_threshold_us);
}

static size_t topk_size_of_best_classes(int64_t max_total, int64_t max_per_class, bool class_agnostic) {
    op_job *job = planned(max_total, true);
    job->args[NMS_MAX_PER_CLASS] = (op_arg){.present = max_per_class != NO_CAP, .integer = max_per_class};
    job->args[NMS_BEST_CLASS].integer = true;
    job->args[NMS_CLASS_AGNOSTIC].integer = class_agnostic;
    nms_image image = nms_settings_of(job);
    return nms_cpu_topk_size(&image);
}

TEST(best_classes_take_a_topk_unless_greedy_nms_stops_at_the_cap) {
    assert_int_equal(topk_size_of_best_classes(1024, NO_CAP, false), SIZE_MAX);
    assert_int_equal(topk_size_of_best_classes(1024, 100, false), 6 * 1024);
    assert_int_equal(topk_size_of_best_classes(1025, NO_CAP, false), 6 * 1025);
    assert_int_equal(topk_size_of_best_classes(2048, NO_CAP, true), SIZE_MAX);
    assert_int_equal(topk_size_of_best_classes(2049, NO_CAP, true), 6 * 2049);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(few_rows_lower_the_estimate_and_many_raise_it),
        cmocka_unit_test(a_cap_that_was_reached_says_nothing),
        cmocka_unit_test(a_cap_spares_the_cpu_most_candidates_but_not_in_the_worst_case),
        cmocka_unit_test(best_classes_take_a_topk_unless_greedy_nms_stops_at_the_cap),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
