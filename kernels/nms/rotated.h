/* Rotated boxes: their shapes, their proxies and the area that two of them share. */
#ifndef KILN_NMS_ROTATED_H
#define KILN_NMS_ROTATED_H

#include "kernels/nms/proxy.h"

typedef struct nms_rotated {
    double x, y, half_width, half_height;
    double cosine, sine;
} __attribute__((aligned(16))) nms_rotated;

PORTABLE const nms_rotated *nms_rotated_of(const nms_box *box, const nms_overlap *overlap) {
    return (const nms_rotated *)overlap->shapes + nms_place_of_proxy(box, overlap);
}

PORTABLE double nms_rotated_area(const nms_rotated *box) {
    return 4.0 * box->half_width * box->half_height;
}

/* Returns false where a value is NaN: such a box is no candidate. */
PORTABLE bool nms_make_rotated(const double given[5], uint32_t place, nms_origin origin,
                               const nms_overlap *overlap, nms_rotated *shape, nms_box *box) {
    const nms_rotated made = {given[0],      given[1],     fabs(given[2]) * 0.5, fabs(given[3]) * 0.5,
                              cos(given[4]), sin(given[4])};
    *shape = made;
    double across = (fabs(made.cosine) * made.half_width + fabs(made.sine) * made.half_height) * 1.000001;
    double down = (fabs(made.sine) * made.half_width + fabs(made.cosine) * made.half_height) * 1.000001;
    double x = made.x - origin.x, y = made.y - origin.y;
    const nms_box_f64 around = {x - across, y - down, x + across, y + down};
    nms_draw_proxy(&around, box);
    bool can_overlap =
        nms_rotated_area(&made) > 0 && nms_area_f64(&around) < INFINITY && overlap->exact_threshold < 1;
    box->bound = can_overlap ? nms_bound_with_place(0, place, overlap) : INFINITY;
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

/* Finds the shared area by Green's theorem, integrating round the larger box in the smaller one's frame. No
 * vertex is classed as inside or outside, so shared edges and corners are no special case. */
PORTABLE double nms_rotated_intersection(const nms_rotated *a, const nms_rotated *b) {
    const nms_rotated *frame = nms_rotated_area(a) <= nms_rotated_area(b) ? a : b,
                      *other = frame == a ? b : a;
    double dx = other->x - frame->x, dy = other->y - frame->y;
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
    /* Boxes that are apart, or only touch, leave a rounding error, which counts as 0. */
    return area > 1e-12 * nms_rotated_area(frame) ? fmin(area, nms_rotated_area(frame)) : 0.0;
}

#endif
