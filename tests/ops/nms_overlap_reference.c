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
static polygon polygon_of(const double *box, const double *origin) {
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

static double rotated_overlap(const double *a, const double *b, nms_measure measure) {
    long double first = fabsl((long double)a[2] * a[3]), second = fabsl((long double)b[2] * b[3]), shared = 0;
    double reach = fabs(a[2]) + fabs(a[3]) + fabs(b[2]) + fabs(b[3]);
    if (!(first > 0 && second > 0 && fabs(a[0] - b[0]) <= reach && fabs(a[1] - b[1]) <= reach))
        return 0;
    polygon clip = polygon_of(a, a), rest = polygon_of(b, a);
    for (int i = 0; i < 4; i++)
        rest = part_left_of(&rest, clip.at[i], clip.at[(i + 1) % 4]);
    for (int i = 1; i + 1 < rest.count; i++)
        shared += leftness(rest.at[0], rest.at[i], rest.at[i + 1]) / 2;
    if (shared <= 1e-12L * fminl(first, second))
        return 0;
    return (double)(shared / (measure == NMS_IOS ? fminl(first, second) : first + second - shared));
}

#define ROUND(value) nms_case_round_length(self, value)

nms_outline nms_outline_of(const nms_case *self, const double *box) {
    const nms_format format = self->format;
    nms_outline made = {.valid = format != NMS_CXCYWHA || !isnan(box[4]), .given = box};
    for (int axis = 0; axis < 2; axis++) {
        double start = box[axis], other = box[axis + 2], half = ROUND(other / 2);
        double from = format == NMS_CXCYWH ? ROUND(start - half) : start;
        double to = format == NMS_XYWH     ? ROUND(start + other)
                    : format == NMS_CXCYWH ? ROUND(start + half)
                                           : other;
        made.valid &= !isnan(from) && !isnan(to);
        made.low[axis] = from < to ? from : to;
        made.high[axis] = from < to ? to : from;
    }
    return made;
}

static double area_of(const nms_case *self, const nms_outline *box) {
    return ROUND(ROUND(box->high[0] - box->low[0]) * ROUND(box->high[1] - box->low[1]));
}

double nms_reference_overlap(const nms_case *self, const nms_outline *a, const nms_outline *b) {
    if (self->format == NMS_CXCYWHA)
        return ROUND(rotated_overlap(a->given, b->given, self->measure));
    double sides[2];
    for (int axis = 0; axis < 2; axis++) {
        double low = a->low[axis] > b->low[axis] ? a->low[axis] : b->low[axis];
        double high = a->high[axis] < b->high[axis] ? a->high[axis] : b->high[axis];
        if (high <= low)
            return 0;
        sides[axis] = ROUND(high - low);
    }
    double shared = ROUND(sides[0] * sides[1]), area_a = area_of(self, a), area_b = area_of(self, b);
    if (self->measure == NMS_IOS)
        return ROUND(shared / (area_a < area_b ? area_a : area_b));
    double distance = 0, diagonal = 0;
    for (int axis = 0; self->measure == NMS_DIOU && axis < 2; axis++) {
        distance += pow(((a->low[axis] + a->high[axis]) - (b->low[axis] + b->high[axis])) / 2, 2);
        diagonal += pow(fmax(a->high[axis], b->high[axis]) - fmin(a->low[axis], b->low[axis]), 2);
    }
    double iou = ROUND(shared / ROUND(ROUND(area_a + area_b) - shared));
    return self->measure == NMS_DIOU ? ROUND(iou - ROUND(distance / diagonal)) : iou;
}
