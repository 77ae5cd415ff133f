/* The other measures of overlap, and Soft-NMS's decay. nms_may_overlap holds for every pair that these find.
 */
#ifndef KILN_NMS_VARIANTS_H
#define KILN_NMS_VARIANTS_H

#include "kernels/nms/rotated.h"

typedef enum nms_decay { NMS_LINEAR, NMS_GAUSSIAN, NMS_HARD } nms_decay;

typedef struct nms_softness {
    nms_decay decay;
    float sigma;
} nms_softness;

/* As nms_make_box, for any variant. `place` is the box's number among all that the image has. */
PORTABLE bool nms_make_variant_box(const float given[5], uint32_t place, nms_format format,
                                   const nms_overlap *overlap, nms_box *box) {
    if (overlap->rotated)
        return nms_make_rotated(given, place, overlap, box);
    bool valid = nms_make_box(given, format, overlap, box);
    /* An infinite area makes every IoU 0, but not every IoS. */
    if (overlap->measure == NMS_IOS && nms_area(box) == INFINITY && overlap->threshold < 1.0F)
        box->bound = 0;
    return valid;
}

/* For a pair that may overlap. */
PORTABLE float nms_overlap_value(const nms_box *a, const nms_box *b, const nms_overlap *overlap) {
    if (overlap->rotated) {
        const nms_rotated *one = nms_rotated_of(a, overlap), *other = nms_rotated_of(b, overlap);
        double shared = nms_rotated_intersection(one, other), first = nms_rotated_area(one),
               second = nms_rotated_area(other);
        return (float)(shared /
                       (overlap->measure == NMS_IOS ? fmin(first, second) : (first + second) - shared));
    }
    float shared = nms_intersection(a, b);
    if (overlap->measure == NMS_IOS)
        return shared / nms_lesser(nms_area(a), nms_area(b));
    float iou = shared / ((nms_area(a) + nms_area(b)) - shared);
    if (overlap->measure == NMS_IOU)
        return iou;
    /* In float64, where the squares cannot overflow. */
    double across = 0.5 * (((double)a->x1 + a->x2) - ((double)b->x1 + b->x2)),
           down = 0.5 * (((double)a->y1 + a->y2) - ((double)b->y1 + b->y2));
    double width = (double)nms_greater(a->x2, b->x2) - nms_lesser(a->x1, b->x1),
           height = (double)nms_greater(a->y2, b->y2) - nms_lesser(a->y1, b->y1);
    return iou - (float)((across * across + down * down) / (width * width + height * height));
}

/* As nms_does_overlap, for any measure. */
PORTABLE bool nms_variant_does_overlap(const nms_box *a, const nms_box *b, const nms_overlap *overlap) {
    if (overlap->rotated && overlap->measure == NMS_IOU) {
        double larger =
            fmax(nms_rotated_area(nms_rotated_of(a, overlap)), nms_rotated_area(nms_rotated_of(b, overlap)));
        if (nms_intersection(a, b) < 0.999 * overlap->threshold * larger)
            return false;
    }
    return nms_overlap_value(a, b, overlap) > overlap->threshold;
}

/* The score that is left after a kept box, of a pair that may overlap and competes. */
PORTABLE float nms_decayed(float score, const nms_box *kept, const nms_box *box, const nms_overlap *overlap,
                           nms_softness soft) {
    float value = nms_overlap_value(kept, box, overlap);
    if (!(value > overlap->threshold))
        return score;
    return score *
           (soft.decay == NMS_LINEAR ? 1.0F - value : (float)exp(-(double)value * value / soft.sigma));
}

/* A decay would raise a negative score, so Soft-NMS takes none. NaN stays NaN. */
PORTABLE float nms_soft_floor(float floor) {
    return floor <= 0 ? nms_floor_above(0) : floor;
}

#endif
