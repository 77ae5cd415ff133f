#include "client/cli/panel.h"

#include <math.h>
#include <stdlib.h>

/* A frame this much larger than what holds the typical box would shrink that below a pixel. */
enum { MAX_REACH = 1000 };

static int by_precedence(const void *left, const void *right) {
    const drawn_box *a = left, *b = right;
    if (a->kept != b->kept)
        return a->kept ? -1 : 1;
    if (a->box.score != b->box.score)
        return a->box.score > b->box.score ? -1 : 1;
    if (a->box.slot != b->box.slot)
        return a->box.slot < b->box.slot ? -1 : 1;
    return (a->box.label > b->box.label) - (a->box.label < b->box.label);
}

static void keep_best(panel *made, size_t max_boxes) {
    qsort(made->boxes, made->count, sizeof *made->boxes, by_precedence);
    if (made->count > max_boxes) {
        made->too_many += (int64_t)(made->count - max_boxes);
        made->count = max_boxes;
    }
}

/* The capacity is twice `max_boxes`, so that sorting is rare. */
static void offer(panel *made, size_t max_boxes, const nms_input *input, int64_t image, drawn_box next) {
    ++*(next.kept ? &made->kept : &made->dropped);
    if (!nms_input_outline(input, image, next.box.slot, &next.shape)) {
        made->not_finite++;
        return;
    }
    made->boxes[made->count++] = next;
    if (made->count == 2 * max_boxes)
        keep_best(made, max_boxes);
}

static int by_magnitude(const void *left, const void *right) {
    double a = fabs(*(const double *)left), b = fabs(*(const double *)right);
    return (a > b) - (a < b);
}

/* The median is by magnitude, so that of two boxes it is not the outlier. */
static double median(double *values, size_t count) {
    qsort(values, count, sizeof *values, by_magnitude);
    return values[(count - 1) / 2];
}

static double reach(const outline *shape, const double *from) {
    double farthest = 0;
    for (int corner = 0; corner < 4; corner++)
        for (int axis = 0; axis < 2; axis++)
            farthest = fmax(farthest, fabs(shape->corners[corner][axis] - from[axis]));
    return farthest;
}

static void leave_out_far_boxes(panel *made, double *scratch) {
    double middle[2];
    for (int axis = 0; axis < 2; axis++) {
        for (size_t i = 0; i < made->count; i++)
            scratch[i] = made->boxes[i].shape.corners[0][axis];
        middle[axis] = median(scratch, made->count);
    }
    for (size_t i = 0; i < made->count; i++)
        scratch[i] = reach(&made->boxes[i].shape, middle);
    double limit = MAX_REACH * median(scratch, made->count);
    size_t near = 0;
    for (size_t i = 0; i < made->count; i++)
        if (limit == 0 || reach(&made->boxes[i].shape, middle) <= limit)
            made->boxes[near++] = made->boxes[i];
    made->far = (int64_t)(made->count - near);
    made->count = near;
}

static void find_frame(panel *made) {
    for (int axis = 0; axis < 2; axis++) {
        made->low[axis] = INFINITY;
        made->high[axis] = -INFINITY;
        for (size_t i = 0; i < made->count; i++) {
            for (int corner = 0; corner < 4; corner++) {
                made->low[axis] = fmin(made->low[axis], made->boxes[i].shape.corners[corner][axis]);
                made->high[axis] = fmax(made->high[axis], made->boxes[i].shape.corners[corner][axis]);
            }
        }
    }
}

bool panel_compose(const nms_input *input, const kiln_detections *kept, int64_t image, int64_t first_row,
                   size_t max_boxes, panel *made) {
    int64_t slots = input->columns > 0 ? input->count * input->boxes_per_index : 0;
    *made = (panel){.boxes = calloc(2 * max_boxes, sizeof *made->boxes)};
    bool *is_kept = calloc((size_t)(input->count * input->boxes_per_index) + 1, sizeof *is_kept);
    double *scratch = calloc(max_boxes, sizeof *scratch);
    bool has_memory = made->boxes && is_kept && scratch;
    if (has_memory) {
        array scores = nms_input_result(kept, "scores");
        for (int64_t row = first_row; row < first_row + kept->counts[image]; row++) {
            candidate box = nms_input_kept(input, kept, &scores, row);
            is_kept[box.slot] = true;
            offer(made, max_boxes, input, image, (drawn_box){.box = box, .kept = true});
        }
        candidate box;
        for (int64_t slot = 0; slot < slots; slot++)
            if (!is_kept[slot] && nms_input_candidate(input, image, slot, &box))
                offer(made, max_boxes, input, image, (drawn_box){.box = box});
        keep_best(made, max_boxes);
        if (made->count > 0) {
            leave_out_far_boxes(made, scratch);
            find_frame(made);
        }
    }
    free(is_kept);
    free(scratch);
    return has_memory;
}
