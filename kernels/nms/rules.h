/* The arithmetic of NMS. Every backend takes it from here, which is why they agree to the bit. */
#ifndef KILN_NMS_RULES_H
#define KILN_NMS_RULES_H

#include "kernels/common/portable.h"

#include <math.h>

#define NMS_NO_CAP UINT32_MAX

/* Products above this are far from the subnormal range, where rounding errors stop being relative. */
#define NMS_SAFELY_NORMAL 1e-30F

/* ---- Order ----
 * A candidate is one 64-bit key, and the walk takes the greatest first. From the top: the score, mapped so
 * that integer order is float order; the inverted element number, box * columns + column; and one bit that
 * remembers a score of -0, which sorts as +0. Keys are unique within an image, and never 0. */

PORTABLE uint32_t nms_ordered_bits(float value) {
    uint32_t bits = bits_of_float(value);
    return bits & 0x80000000U ? ~bits : bits | 0x80000000U;
}

PORTABLE uint64_t nms_key(float score, uint32_t element) {
    uint32_t negative_zero = bits_of_float(score) == 0x80000000U;
    return (uint64_t)nms_ordered_bits(negative_zero ? 0.0F : score) << 32 | ~element << 1 | negative_zero;
}

PORTABLE uint32_t nms_key_element(uint64_t key) {
    return ~(uint32_t)key >> 1;
}

PORTABLE float nms_key_score(uint64_t key) {
    uint32_t ordered = (uint32_t)(key >> 32);
    return float_of_bits(ordered & 0x80000000U ? (ordered & 0x7fffffffU) | (uint32_t)key << 31 : ~ordered);
}

/* The least score that passes `score > threshold`; NaN, which nothing reaches, for +inf.
 * With floors, "no threshold" is simply -inf. */
PORTABLE float nms_floor_above(float threshold) {
    if (threshold == INFINITY)
        return NAN;
    if (threshold == 0.0F)
        return float_of_bits(1);
    return float_of_bits(threshold > 0.0F ? bits_of_float(threshold) + 1 : bits_of_float(threshold) - 1);
}

/* ---- Overlap ---- */

typedef enum nms_format { NMS_XYXY, NMS_XYWH, NMS_CXCYWH, NMS_CXCYWHA } nms_format;

typedef enum nms_measure { NMS_IOU, NMS_IOS, NMS_DIOU } nms_measure;

typedef struct nms_rotated nms_rotated;

typedef struct nms_overlap {
    float threshold;
    float share;         /* just under t / (1 + t); 0 where no share of the areas is sure */
    uint32_t label_mask; /* 0 where classes suppress each other */
    nms_measure measure;
    nms_rotated *rotated; /* the backend's, with room for each box; NULL for upright ones */
} nms_overlap;

/* IoU > t means I > (A + B) * t / (1 + t). So each box carries its share of that sum as `bound`, a little
 * too low, and most pairs are ruled out without a division. It is +inf for a box that can overlap nothing. */
typedef struct nms_box {
    float x1, y1, x2, y2;
    float bound;
    uint32_t label;
} nms_box;

PORTABLE nms_overlap nms_overlap_of(float threshold, bool class_agnostic, nms_measure measure,
                                    nms_format format) {
    nms_overlap overlap;
    bool has_share = threshold >= NMS_SAFELY_NORMAL && measure != NMS_IOS && format != NMS_CXCYWHA;
    overlap.measure = measure;
    overlap.rotated = NULL;
    overlap.threshold = threshold;
    overlap.share = has_share ? threshold / (1.0F + threshold) * 0.99999F : 0.0F;
    overlap.label_mask = class_agnostic ? 0 : UINT32_MAX;
    return overlap;
}

PORTABLE float nms_lesser(float a, float b) {
#ifdef __CUDA_ARCH__
    return fminf(a, b);
#else
    return a < b ? a : b;
#endif
}

PORTABLE float nms_greater(float a, float b) {
#ifdef __CUDA_ARCH__
    return fmaxf(a, b);
#else
    return a > b ? a : b;
#endif
}

PORTABLE float nms_area(const nms_box *box) {
    return (box->x2 - box->x1) * (box->y2 - box->y1);
}

PORTABLE bool nms_is_inert(const nms_box *box) {
    return box->bound == INFINITY;
}

/* False where a corner is NaN: such a box is no candidate. */
PORTABLE bool nms_make_box(const float given[4], nms_format format, const nms_overlap *overlap,
                           nms_box *box) {
    float xa = given[0], ya = given[1], xb = given[2], yb = given[3];
    if (format == NMS_XYWH) {
        xb = given[0] + given[2];
        yb = given[1] + given[3];
    } else if (format == NMS_CXCYWH) {
        xa = given[0] - given[2] * 0.5F;
        ya = given[1] - given[3] * 0.5F;
        xb = given[0] + given[2] * 0.5F;
        yb = given[1] + given[3] * 0.5F;
    }
    box->x1 = nms_lesser(xa, xb);
    box->y1 = nms_lesser(ya, yb);
    box->x2 = nms_greater(xa, xb);
    box->y2 = nms_greater(ya, yb);
    float area = nms_area(box), bound = area * overlap->share;
    bound = bound < NMS_SAFELY_NORMAL ? 0.0F : bound;
    box->bound = area > 0.0F && area < INFINITY && overlap->threshold < 1.0F ? bound : INFINITY;
    return (xa <= xb || xa > xb) && (ya <= yb || ya > yb);
}

/* Not positive where the boxes are apart. */
PORTABLE float nms_intersection(const nms_box *a, const nms_box *b) {
    float width = nms_lesser(a->x2, b->x2) - nms_greater(a->x1, b->x1);
    float height = nms_lesser(a->y2, b->y2) - nms_greater(a->y1, b->y1);
    return nms_greater(width, 0.0F) * height;
}

/* True for every pair that overlaps past the threshold, and for few others. It grows with `a`, so it also
 * holds for a box drawn around several others and given their least bound. */
PORTABLE bool nms_may_overlap(const nms_box *a, const nms_box *b) {
    return nms_intersection(a, b) > a->bound + b->bound;
}

/* The definition of plain NMS, for a pair that may overlap. */
PORTABLE bool nms_does_overlap(const nms_box *a, const nms_box *b, const nms_overlap *overlap) {
    float shared = nms_intersection(a, b);
    return shared / ((nms_area(a) + nms_area(b)) - shared) > overlap->threshold;
}

PORTABLE bool nms_compete(const nms_box *a, const nms_box *b, const nms_overlap *overlap) {
    return ((a->label ^ b->label) & overlap->label_mask) == 0;
}

#endif
