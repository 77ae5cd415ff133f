/* The measures of overlap, sharing no code with the backends. Rotated boxes are clipped as polygons. */
#include "tests/ops/nms_case.h"

typedef struct point {
    long double x, y;
} point;

typedef struct polygon {
    point at[16];
    int count;
} polygon;

/* Anticlockwise, and measured from the centre of `origin`. */
static polygon polygon_of(const float *box, const float *origin) {
    polygon made = {.count = 4};
    long double cosine = cosl(box[4]), sine = sinl(box[4]);
    for (int i = 0; i < 4; i++) {
        long double along = fabsl(box[2]) * (i == 1 || i == 2 ? 0.5L : -0.5L),
                    up = fabsl(box[3]) * (i < 2 ? -0.5L : 0.5L);
        made.at[i] = (point){((long double)box[0] - origin[0]) + along * cosine - up * sine,
                             ((long double)box[1] - origin[1]) + along * sine + up * cosine};
    }
    return made;
}

static long double leftness(point from, point to, point of) {
    return (to.x - from.x) * (of.y - from.y) - (to.y - from.y) * (of.x - from.x);
}

static polygon part_left_of(const polygon *whole, point from, point to) {
    polygon part = {.count = 0};
    for (int i = 0; i < whole->count; i++) {
        point here = whole->at[i], next = whole->at[(i + 1) % whole->count];
        long double a = leftness(from, to, here), b = leftness(from, to, next);
        if (a >= 0)
            part.at[part.count++] = here;
        if ((a >= 0) != (b >= 0))
            part.at[part.count++] =
                (point){here.x + (next.x - here.x) * a / (a - b), here.y + (next.y - here.y) * a / (a - b)};
    }
    return part;
}

static float rotated_overlap(const float *a, const float *b, nms_measure measure) {
    long double first = fabsl((long double)a[2] * a[3]), second = fabsl((long double)b[2] * b[3]), shared = 0;
    float reach = fabsf(a[2]) + fabsf(a[3]) + fabsf(b[2]) + fabsf(b[3]);
    if (!(first > 0 && second > 0 && fabsf(a[0] - b[0]) <= reach && fabsf(a[1] - b[1]) <= reach))
        return 0;
    polygon clip = polygon_of(a, a), rest = polygon_of(b, a);
    for (int i = 0; i < 4; i++)
        rest = part_left_of(&rest, clip.at[i], clip.at[(i + 1) % 4]);
    for (int i = 1; i + 1 < rest.count; i++)
        shared += leftness(rest.at[0], rest.at[i], rest.at[i + 1]) / 2;
    if (shared <= 1e-12L * fminl(first, second))
        return 0;
    return (float)(shared / (measure == NMS_IOS ? fminl(first, second) : first + second - shared));
}

nms_outline nms_outline_of(const float *box, nms_format format) {
    nms_outline made = {.valid = format != NMS_CXCYWHA || !isnan(box[4]), .given = box};
    for (int axis = 0; axis < 2; axis++) {
        float start = box[axis], other = box[axis + 2];
        float from = format == NMS_CXCYWH ? start - other / 2 : start;
        float to = format == NMS_XYWH ? start + other : format == NMS_CXCYWH ? start + other / 2 : other;
        made.valid &= !isnan(from) && !isnan(to);
        made.low[axis] = from < to ? from : to;
        made.high[axis] = from < to ? to : from;
    }
    return made;
}

float nms_reference_overlap(const nms_case *self, const nms_outline *a, const nms_outline *b) {
    if (self->format == NMS_CXCYWHA)
        return rotated_overlap(a->given, b->given, self->measure);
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
    if (self->measure == NMS_IOS)
        return shared / (area_a < area_b ? area_a : area_b);
    double distance = 0, diagonal = 0;
    for (int axis = 0; self->measure == NMS_DIOU && axis < 2; axis++) {
        distance +=
            pow((((double)a->low[axis] + a->high[axis]) - ((double)b->low[axis] + b->high[axis])) / 2, 2);
        diagonal += pow((double)fmaxf(a->high[axis], b->high[axis]) - fminf(a->low[axis], b->low[axis]), 2);
    }
    return shared / ((area_a + area_b) - shared) -
           (self->measure == NMS_DIOU ? (float)(distance / diagonal) : 0);
}
