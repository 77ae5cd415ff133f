/* Describes the parts of a raw YOLO head as views. */
#include "client/core/errors.h"
#include "client/core/tensor.h"

#include <inttypes.h>

enum { BOX_VALUES = 4 };

static bool is_row_count(int64_t length, int64_t classes, int64_t extras) {
    return length - BOX_VALUES >= classes && length - BOX_VALUES - classes == extras;
}

static bool check_head(const layout *head, int64_t classes, int64_t extras, error *err) {
    if (classes < 1)
        return FAIL(err, KILN_BAD_ARGUMENT, "classes: found %" PRId64 ", expected 1 or more", classes);
    if (extras < 0)
        return FAIL(err, KILN_BAD_ARGUMENT, "extras: found %" PRId64 ", expected 0 or more", extras);
    if (head->rank != 2 && head->rank != 3)
        return FAIL(err, KILN_BAD_ARGUMENT,
                    "head: found the shape %s, expected [B, 4 + C + E, N] or [4 + C + E, N]",
                    layout_shape_text(head).text);
    if (is_row_count(head->shape[head->rank - 2], classes, extras))
        return true;
    bool transposed = is_row_count(head->shape[head->rank - 1], classes, extras);
    return FAIL(err, KILN_BAD_ARGUMENT,
                "head: found the shape %s, expected 4 + %" PRId64 " + %" PRId64 " rows of N values%s",
                layout_shape_text(head).text, classes, extras,
                transposed ? "; it is stored box by box, so swap its last two lengths and strides" : "");
}

/* Returns a view of some of the head's rows, with the last two axes swapped. */
static kiln_tensor view_rows(const tensor_view *head, int64_t first, int64_t count) {
    const layout *stored = &head->layout;
    int row_axis = stored->rank - 2, box_axis = stored->rank - 1;
    kiln_tensor view = {.dtype = stored->dtype,
                        .rank = stored->rank,
                        .shape = {stored->shape[0]},
                        .strides = {stored->strides[0]},
                        .strided = true,
                        .data = head->data};
    view.shape[row_axis] = stored->shape[box_axis];
    view.strides[row_axis] = stored->strides[box_axis];
    view.shape[box_axis] = count;
    view.strides[box_axis] = stored->strides[row_axis];
    if (count > 0 && head->span > 0)
        view.data = head->data + (size_t)(first * stored->strides[row_axis]) * dtype_size(stored->dtype);
    return view;
}

kiln_status kiln_yolo_views_of(const kiln_tensor *head, int64_t classes, int64_t extras,
                               kiln_yolo_views *views) {
    if (!head || !views)
        return REPORT_NULL("head and views");
    tensor_view described;
    error err;
    if (!tensor_describe(head, "head", &described, &err) ||
        !check_head(&described.layout, classes, extras, &err))
        return report(&err);
    *views = (kiln_yolo_views){.boxes = view_rows(&described, 0, BOX_VALUES),
                               .scores = view_rows(&described, BOX_VALUES, classes),
                               .extras = view_rows(&described, BOX_VALUES + classes, extras)};
    return KILN_OK;
}
