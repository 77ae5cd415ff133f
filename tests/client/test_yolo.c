/* The views of a raw YOLO head. */
#include "tests/client/harness.h"

enum { IMAGES = 2, CLASSES = 3, EXTRAS = 2, ROWS = 4 + CLASSES + EXTRAS, BOXES = 5 };

static uint16_t stored[IMAGES][ROWS][BOXES];

static const uint16_t *element(const kiln_tensor *view, int64_t image, int64_t box, int64_t column) {
    const int64_t *strides = view->strides + view->rank - 2;
    return (const uint16_t *)view->data + image * view->strides[0] + box * strides[0] + column * strides[1];
}

static void assert_rows(const kiln_tensor *view, int32_t rank, int first, int count) {
    assert_true(view->dtype == KILN_F16 && view->rank == rank && view->strided);
    assert_int_equal(view->shape[0], rank == 3 ? IMAGES : BOXES);
    assert_int_equal(view->shape[rank - 2], BOXES);
    assert_int_equal(view->shape[rank - 1], count);
    for (int image = 0; image < (rank == 3 ? IMAGES : 1); image++)
        for (int box = 0; box < BOXES; box++)
            for (int column = 0; column < count; column++)
                assert_ptr_equal(element(view, image, box, column), &stored[image][first + column][box]);
}

static void the_views_cover_the_rows_with_or_without_a_batch(void **state) {
    (void)state;
    const int64_t shape[] = {IMAGES, ROWS, BOXES};
    for (int32_t rank = 2; rank <= 3; rank++) {
        kiln_tensor head = kiln_tensor_of(stored, KILN_F16, rank, shape + 3 - rank);
        kiln_yolo_views views;
        assert_ok(kiln_yolo_views_of(&head, CLASSES, EXTRAS, &views));
        assert_rows(&views.boxes, rank, 0, 4);
        assert_rows(&views.scores, rank, 4, CLASSES);
        assert_rows(&views.extras, rank, 4 + CLASSES, EXTRAS);
    }
}

static void a_strided_head_keeps_its_strides(void **state) {
    (void)state;
    kiln_tensor head = {KILN_F16, 3,     {IMAGES, 4 + CLASSES, BOXES}, {(int64_t)ROWS * BOXES, BOXES, 1},
                        true,     stored};
    kiln_yolo_views views;
    assert_ok(kiln_yolo_views_of(&head, CLASSES, 0, &views));
    assert_rows(&views.boxes, 3, 0, 4);
    assert_rows(&views.scores, 3, 4, CLASSES);
    assert_rows(&views.extras, 3, 0, 0);
}

static void a_head_of_no_boxes_needs_no_memory(void **state) {
    (void)state;
    kiln_tensor head = kiln_tensor_of(NULL, KILN_F32, 2, (int64_t[]){ROWS, 0});
    kiln_yolo_views views;
    assert_ok(kiln_yolo_views_of(&head, CLASSES, EXTRAS, &views));
    assert_null(views.scores.data);
    assert_memory_equal(views.scores.shape, ((int64_t[]){0, CLASSES}), 2 * sizeof(int64_t));
}

static void mistakes_are_named(void **state) {
    (void)state;
    const struct {
        int32_t rank;
        int64_t shape[4], classes, extras;
        const char *message;
    } mistakes[] = {
        {3, {1, 116, 8400}, 80, 0, "found the shape [1, 116, 8400], expected 4 + 80 + 0 rows"},
        {3, {1, 8400, 84}, 80, 0, "stored box by box"},
        {2, {84, 8400}, INT64_MAX, INT64_MAX, "rows of N values"},
        {2, {84, 8400}, 0, 80, "classes: found 0"},
        {2, {84, 8400}, 81, -1, "extras: found -1"},
        {1, {84}, 80, 0, "expected [B, 4 + C + E, N]"},
        {4, {1, 84, 80, 80}, 80, 0, "expected [B, 4 + C + E, N]"},
        {2, {84, -1}, 80, 0, "head.shape[1]: found -1"},
        {2, {84, INT64_MAX}, 80, 0, "overflows"},
    };
    kiln_yolo_views views;
    for (size_t i = 0; i < sizeof mistakes / sizeof *mistakes; i++) {
        kiln_tensor head = kiln_tensor_of(stored, KILN_F16, mistakes[i].rank, mistakes[i].shape);
        assert_fails(kiln_yolo_views_of(&head, mistakes[i].classes, mistakes[i].extras, &views),
                     KILN_BAD_ARGUMENT, mistakes[i].message);
    }
    assert_fails(kiln_yolo_views_of(NULL, 80, 0, &views), KILN_BAD_ARGUMENT, "NULL");
    assert_fails(kiln_yolo_views_of(&views.boxes, 80, 0, NULL), KILN_BAD_ARGUMENT, "NULL");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_views_cover_the_rows_with_or_without_a_batch),
        cmocka_unit_test(a_strided_head_keeps_its_strides),
        cmocka_unit_test(a_head_of_no_boxes_needs_no_memory),
        cmocka_unit_test(mistakes_are_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
