/* What the length of a result says about a request's cost. */
#include "kernels/nms/nms.h"
#include "tests/support/testing.h"

enum { BOXES = 8400, CLASSES = 80, NO_CAP = -1 };

/* The CPU's reviewed estimate over the planned one. */
static double weight_after(int64_t max_total, int64_t rows) {
    static op_job job;
    job = (op_job){0};
    job.args[NMS_BOXES] = (op_arg){true, true, .tensor.layout = {KILN_F32, 2, {BOXES, 4}, {4, 1}}};
    job.args[NMS_SCORES] =
        (op_arg){true, true, .tensor.layout = {KILN_F16, 2, {BOXES, CLASSES}, {CLASSES, 1}}};
    job.args[NMS_IOU_THRESHOLD] = job.args[NMS_SCORE_THRESHOLD] = (op_arg){.present = true, .real = 0.5};
    job.args[NMS_MAX_TOTAL] = (op_arg){.present = max_total != NO_CAP, .integer = max_total};
    assert_true(nms_op.plan(&job));
    nms_add_rows(&job, rows);
    double duration_us[BACKEND_COUNT];
    nms_op.review(&job, duration_us);
    return duration_us[BACKEND_CPU] / job.cost_us[BACKEND_CPU];
}

TEST(few_rows_lower_the_estimate_and_many_raise_it) {
    assert_true(weight_after(NO_CAP, 0) < 0.1);
    assert_true(weight_after(NO_CAP, BOXES * CLASSES / 2) > 10);
}

TEST(a_cap_that_was_reached_says_nothing) {
    assert_true(weight_after(300, 300) == 1);
    assert_true(weight_after(300, 10) < 0.5);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(few_rows_lower_the_estimate_and_many_raise_it),
        cmocka_unit_test(a_cap_that_was_reached_says_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
