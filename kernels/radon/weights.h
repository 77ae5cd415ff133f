/* FBP's weight for one ray: its angle's share of the scan, divided among the rays that measured its line.
 * The weights are relative to π / A, which the filter's taps hold. */
#ifndef KILN_RADON_WEIGHTS_H
#define KILN_RADON_WEIGHTS_H

#include "kernels/radon/problem.h"

enum { RADON_MAX_WEDGES = 8, RADON_MIN_TAPER_DETECTORS = 16 };

/* A range of angles that the scan leaves out. */
typedef struct radon_wedge {
    double middle, half_width;
} radon_wedge;

/* What scan.h finds out about the angles. */
typedef struct radon_scan {
    bool uniform; /* every weight is 1, and the rest is not filled in */
    uint32_t wedge_count;
    radon_wedge wedges[RADON_MAX_WEDGES]; /* of the full turn */
    double covered;                       /* the angle that they leave */
    double gain;                          /* makes up for the directions that no ray has */
} radon_scan;

typedef struct radon_scan_tables {
    radon_scan *scan;

    /* [A], with a mean of 1. Only a parallel beam has the first, in which opposite angles are the same. Its
     * weights use the second only where the axis is off centre. */
    double *half_turn_shares, *turn_shares;

    double *scratch; /* [2, A] */
} radon_scan_tables;

typedef struct radon_detector {
    double fan_angle, cosine;

    /* 0 where this detector and its mirror image about the axis count alike. It goes smoothly to 1 where the
     * mirror image is off the detector's end, and to -1 at that end. */
    double taper;
} radon_detector;

PORTABLE double radon_sine_squared(double quarter_turns) {
    const double sine = sin(0.5 * RADON_PI * quarter_turns);
    return sine * sine;
}

/* The taper serves a displaced detector (Wang, "X-ray micro-CT with a displaced detector array", 2002). It
 * is short where the offset is small, so that most lines keep the mean of both of their measurements. */
PORTABLE radon_detector radon_detector_of(const radon_problem *problem, uint32_t index) {
    const double fan_angle = radon_fan_angle(problem, index), from_axis = index - radon_axis(problem);
    radon_detector detector = {fan_angle, cos(fan_angle), 0};
    if (problem->offset == 0 || from_axis == 0)
        return detector;
    const double shorter_side = 0.5 * (problem->detectors - 1.0) - fabs(problem->offset);
    const double width = fmin(shorter_side, 2 * fabs(problem->offset) + RADON_MIN_TAPER_DETECTORS);
    const double inside = shorter_side - fabs(from_axis);
    const double size = inside <= 0 ? 1 : inside >= width ? 0 : radon_sine_squared(1 - inside / width);
    detector.taper = (from_axis > 0) == (problem->offset > 0) ? -size : size;
    return detector;
}

/* The distance from an angle to the nearest wedge: negative inside one, and 2π where there is none. */
PORTABLE double radon_clearance(const radon_scan *scan, double angle) {
    double least = 2 * RADON_PI;
    for (uint32_t i = 0; i < scan->wedge_count; i++) {
        const double turns = (angle - scan->wedges[i].middle) / (2 * RADON_PI);
        least = fmin(least, 2 * RADON_PI * fabs(turns - rint(turns)) - scan->wedges[i].half_width);
    }
    return least;
}

/* The part of its line that falls to a ray of a fan; the rest falls to the ray that runs the other way.
 * These are Parker's weights ("Optimal short scan convolution reconstruction for fanbeam CT", 1982), put in
 * terms of how far each ray is from the scan's ends, so that they suit any span and several wedges. */
PORTABLE double radon_fan_redundancy(const radon_scan *scan, double angle, const radon_detector *detector) {
    const double own = radon_clearance(scan, angle);
    const double opposite = radon_clearance(scan, angle + RADON_PI - 2 * detector->fan_angle);
    if (opposite <= 0)
        return 1;
    const double parker = scan->wedge_count > 0 ? radon_sine_squared(own / (own + opposite)) : 0.5;
    const double mine = parker * (1 + detector->taper), other = (1 - parker) * (1 - detector->taper);
    return mine + other > 0 ? mine / (mine + other) : 1;
}

/* Includes the cosine by which a fan's rays are weighted. */
PORTABLE double radon_ray_weight(const radon_problem *problem, const radon_scan_tables *tables, uint32_t view,
                                 const radon_detector *detector) {
    const radon_scan *scan = tables->scan;
    if (scan->uniform)
        return detector->cosine;
    if (problem->source == 0 && detector->taper == 0)
        return tables->half_turn_shares[view];
    const double angle = radon_angle(problem, view), relative = tables->turn_shares[view];
    const double share = relative * (scan->covered / RADON_PI) * scan->gain;
    if (problem->source > 0)
        return detector->cosine * share * radon_fan_redundancy(scan, angle, detector);

    /* Near the detector's ends its longer side takes over. The shorter keeps the arc that faces a wedge. */
    const double arc = relative * scan->covered / problem->angle_count, size = fabs(detector->taper);
    const double kept =
        detector->taper > 0 ? 1 : fmin(fmax(0.5 - radon_clearance(scan, angle + RADON_PI) / arc, 0.0), 1.0);
    return (1 - size) * tables->half_turn_shares[view] + size * share * kept;
}

#endif
