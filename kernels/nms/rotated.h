/* Rotated boxes. The pipeline sees each as the upright box around it, and only the exact test looks further.
 */
#ifndef KILN_NMS_ROTATED_H
#define KILN_NMS_ROTATED_H

#include "kernels/nms/rules.h"

/* Such a box has no use for a bound, so that carries its place in overlap->rotated, as a number too small to
 * matter. Plain boxes are thus spared a field. */
enum { NMS_LEAST_NORMAL_BITS = 1 << 23, NMS_MOST_ROTATED = 1 << 27 };

struct nms_rotated {
    float x, y, half_width, half_height;
    double cosine, sine;
};

PORTABLE const nms_rotated *nms_rotated_of(const nms_box *box, const nms_overlap *overlap) {
    return &overlap->rotated[bits_of_float(box->bound) - NMS_LEAST_NORMAL_BITS];
}

PORTABLE double nms_rotated_area(const nms_rotated *box) {
    return 4.0 * box->half_width * box->half_height;
}

/* False where a value is NaN: such a box is no candidate. */
PORTABLE bool nms_make_rotated(const float given[5], uint32_t place, const nms_overlap *overlap,
                               nms_box *box) {
    const nms_rotated made = {given[0],
                              given[1],
                              fabsf(given[2]) * 0.5F,
                              fabsf(given[3]) * 0.5F,
                              cos((double)given[4]),
                              sin((double)given[4])};
    overlap->rotated[place] = made;
    /* The margin outlasts the rounding to float32. */
    double across = (fabs(made.cosine) * made.half_width + fabs(made.sine) * made.half_height) * 1.000001 +
                    2e-7 * fabsf(made.x);
    double down = (fabs(made.sine) * made.half_width + fabs(made.cosine) * made.half_height) * 1.000001 +
                  2e-7 * fabsf(made.y);
    box->x1 = (float)(made.x - across);
    box->y1 = (float)(made.y - down);
    box->x2 = (float)(made.x + across);
    box->y2 = (float)(made.y + down);
    bool can_overlap = nms_rotated_area(&made) > 0 && nms_area(box) < INFINITY && overlap->threshold < 1.0F;
    box->bound = can_overlap ? float_of_bits(NMS_LEAST_NORMAL_BITS + place) : INFINITY;
    return !isnan(given[0]) && !isnan(given[1]) && !isnan(given[2]) && !isnan(given[3]) && !isnan(given[4]);
}

PORTABLE double nms_within(double value, double limit) {
    return fmax(fmin(value, limit), -limit);
}

/* The integral of x dy along an edge, with x and y held within the half sides of an upright box. */
PORTABLE double nms_edge_integral(double x0, double y0, double x1, double y1, const nms_rotated *frame) {
    double from = nms_within(y0, frame->half_height), to = nms_within(y1, frame->half_height),
           side = frame->half_width;
    if (from == to)
        return 0;
    double start = x0 + (x1 - x0) * ((from - y0) / (y1 - y0)), end = x0 + (x1 - x0) * ((to - y0) / (y1 - y0));
    double low = fmin(start, end), high = fmax(start, end);
    double inner_low = nms_within(low, side), inner_high = nms_within(high, side);
    if (inner_low == inner_high)
        return (to - from) * inner_low;
    double left = (inner_low - low) / (high - low), right = (high - inner_high) / (high - low);
    return (to - from) * ((right - left) * side + (1 - left - right) * 0.5 * (inner_low + inner_high));
}

/* By Green's theorem, round the larger box in the smaller one's frame. No vertex is classed as inside or
 * outside, so shared edges and corners are no special case, and the distance from the origin drops out first.
 */
PORTABLE double nms_rotated_intersection(const nms_rotated *a, const nms_rotated *b) {
    const nms_rotated *frame = nms_rotated_area(a) <= nms_rotated_area(b) ? a : b,
                      *other = frame == a ? b : a;
    double dx = (double)other->x - frame->x, dy = (double)other->y - frame->y;
    double x = dx * frame->cosine + dy * frame->sine, y = dy * frame->cosine - dx * frame->sine;
    double cosine = other->cosine * frame->cosine + other->sine * frame->sine;
    double sine = other->sine * frame->cosine - other->cosine * frame->sine;
    double wide_x = other->half_width * cosine, wide_y = other->half_width * sine;
    double tall_x = -other->half_height * sine, tall_y = other->half_height * cosine;
    double area = 0, x0 = x + wide_x - tall_x, y0 = y + wide_y - tall_y;
    for (int corner = 0; corner < 4; corner++) {
        double along = corner == 0 || corner == 3 ? 1 : -1, up = corner < 2 ? 1 : -1;
        double x1 = x + along * wide_x + up * tall_x, y1 = y + along * wide_y + up * tall_y;
        area += nms_edge_integral(x0, y0, x1, y1, frame);
        x0 = x1;
        y0 = y1;
    }
    /* Boxes that are apart, or only touch, leave rounding. */
    return area > 1e-12 * nms_rotated_area(frame) ? fmin(area, nms_rotated_area(frame)) : 0.0;
}

#endif
