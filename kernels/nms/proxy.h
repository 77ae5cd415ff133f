/* Proxies, for boxes that are rotated or float64. The pipeline sorts and screens an upright float32 box drawn
 * around each, and only the exact test reads the true shape, from overlap->shapes.
 *
 * The last bits of a proxy's bound give its shape's place in that array, which spares plain boxes a field. */
#ifndef KILN_NMS_PROXY_H
#define KILN_NMS_PROXY_H

#include "kernels/nms/rules.h"

/* With at most NMS_MAX_SHAPES places, a bound that holds only a place is too small to affect any test. */
enum { NMS_MIN_NORMAL_BITS = 1 << 23, NMS_MAX_SHAPES = 1 << 27 };

/* A float64 box's proxy ends this far from the origin, so that its area is finite. */
#define NMS_PROXY_RANGE 0x1p60

/* The spatial indexes reason from the threshold about how far off an overlapping box can lie. They do so only
 * for a proxy with a bound, whose sides are at most this much too long, and take this part of the threshold.
 */
#define NMS_MAX_PROXY_GROWTH 1.025
#define NMS_PROXY_THRESHOLD_PART 0.95

/* Proxies of float64 boxes are measured from a point among the boxes, where float32 has digits to spare. Only
 * the speed depends on that point. */
typedef struct nms_origin {
    double x, y;
} nms_origin;

/* Returns the greatest bound up to `bound` whose last bits are `place`, or else one too small to matter. */
PORTABLE float nms_bound_with_place(float bound, uint32_t place, const nms_overlap *overlap) {
    uint32_t least = NMS_MIN_NORMAL_BITS + place;
    uint32_t above = bound >= NMS_SAFELY_NORMAL ? bits_of_float(bound) - least : 0;
    return float_of_bits(least + (above & ~overlap->place_mask));
}

PORTABLE uint32_t nms_place_of_proxy(const nms_box *box, const nms_overlap *overlap) {
    return (bits_of_float(box->bound) - NMS_MIN_NORMAL_BITS) & overlap->place_mask;
}

/* Moves a side outwards by more than float32 rounds, so the proxies of boxes that meet always share an
 * area. */
PORTABLE float nms_proxy_side(double position, double outwards) {
    position = nms_lesser_f64(nms_greater_f64(position, -NMS_PROXY_RANGE), NMS_PROXY_RANGE);
    return (float)(position + outwards * (fabs(position) * 0x1p-22 + 0x1p-40));
}

/* `corners` are measured from the origin. */
PORTABLE void nms_draw_proxy(const nms_box_f64 *corners, nms_box *box) {
    box->x1 = nms_proxy_side(corners->x1, -1);
    box->y1 = nms_proxy_side(corners->y1, -1);
    box->x2 = nms_proxy_side(corners->x2, 1);
    box->y2 = nms_proxy_side(corners->y2, 1);
}

/* Returns false where NMS_PROXY_RANGE may have clipped the proxy. */
PORTABLE bool nms_proxy_is_whole(const nms_box *box) {
    return nms_lesser(box->x1, box->y1) > (float)-NMS_PROXY_RANGE &&
           nms_greater(box->x2, box->y2) < (float)NMS_PROXY_RANGE;
}

#endif
