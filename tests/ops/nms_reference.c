#include "tests/ops/nms_case.h"
#include "tests/support/testing.h"

typedef struct corners {
    float low[2], high[2];
    bool valid;
} corners;

static corners corners_of(const float *box, nms_format format) {
    corners made = {.valid = true};
    for (int axis = 0; axis < 2; axis++) {
        float start = box[axis], other = box[axis + 2];
        float from = format == NMS_CXCYWH ? start - other / 2 : start;
        float to = format == NMS_XYXY ? other : format == NMS_XYWH ? start + other : start + other / 2;
        made.valid &= !isnan(from) && !isnan(to);
        made.low[axis] = from < to ? from : to;
        made.high[axis] = from < to ? to : from;
    }
    return made;
}

static float iou_of(const corners *a, const corners *b) {
    float sides[2];
    for (int axis = 0; axis < 2; axis++) {
        float low = a->low[axis] > b->low[axis] ? a->low[axis] : b->low[axis];
        float high = a->high[axis] < b->high[axis] ? a->high[axis] : b->high[axis];
        if (high <= low)
            return 0;
        sides[axis] = high - low;
    }
    float shared = sides[0] * sides[1];
    float area_a = (a->high[0] - a->low[0]) * (a->high[1] - a->low[1]);
    float area_b = (b->high[0] - b->low[0]) * (b->high[1] - b->low[1]);
    return shared / ((area_a + area_b) - shared);
}

static int walk_order(const void *left, const void *right) {
    const nms_row *a = left, *b = right;
    if (a->score != b->score)
        return a->score > b->score ? -1 : 1;
    if (a->index != b->index)
        return a->index < b->index ? -1 : 1;
    return (a->label > b->label) - (a->label < b->label);
}

static nms_row row_at(const nms_case *self, int64_t image, int64_t box, int64_t column) {
    int64_t place = image * self->boxes + box, element = place * self->columns + column;
    float score = self->scores[element];
    return (nms_row){(int32_t)box, (int32_t)(self->label_range ? self->labels[place] : column),
                     self->has_objectness ? score * self->objectness[place] : score,
                     self->box_values + 4 * (self->per_class_boxes ? element : place)};
}

static bool is_candidate(const nms_case *self, const nms_row *row) {
    if (isnan(row->score) || !corners_of(row->box, self->format).valid)
        return false;
    if (self->has_thresholds)
        return row->score > self->thresholds[row->label];
    return !self->has_threshold || row->score > self->threshold;
}

static size_t list_candidates(const nms_case *self, int64_t image, nms_row *rows) {
    size_t count = 0;
    for (int64_t box = 0; box < self->boxes; box++) {
        nms_row best = {.score = NAN};
        for (int64_t column = 0; column < self->columns; column++) {
            nms_row row = row_at(self, image, box, column);
            if (!self->best_class && is_candidate(self, &row))
                rows[count++] = row;
            if (isnan(best.score) || row.score > best.score)
                best = row;
        }
        if (self->best_class && best.box && is_candidate(self, &best))
            rows[count++] = best;
    }
    qsort(rows, count, sizeof *rows, walk_order);
    return count;
}

size_t nms_reference(const nms_case *self, int64_t image, nms_row *kept) {
    size_t candidates = list_candidates(self, image, kept), count = 0;
    corners *kept_corners = test_memory(candidates, sizeof *kept_corners);
    for (size_t next = 0; next < candidates && (int64_t)count != self->max_total; next++) {
        corners own = corners_of(kept[next].box, self->format);
        int64_t classmates = 0;
        bool dropped = false;
        for (size_t i = 0; i < count && !dropped; i++) {
            bool same_class = kept[i].label == kept[next].label;
            classmates += same_class;
            dropped = (same_class || self->agnostic) && iou_of(&kept_corners[i], &own) > self->iou;
        }
        if (!dropped && classmates != self->max_per_class) {
            kept_corners[count] = own;
            kept[count++] = kept[next];
        }
    }
    free(kept_corners);
    return count;
}
