/* The checks on a job's angles. */
#ifndef KILN_RADON_ANGLES_H
#define KILN_RADON_ANGLES_H

#include "kernels/radon/group.h"
#include "kernels/radon/problem.h"

#define RADON_GOLDEN_ANGLE 2.39996322972865332

typedef struct angle_range {
    double least, greatest;
    uint32_t bad_angle; /* as in radon_fault */
} angle_range;

COLLECTIVE angle_range find_angle_range(radon_group group, const radon_problem *problem) {
    angle_range range = {HUGE_VAL, -HUGE_VAL, RADON_NO_FAULT};
    GROUP_FOR(group, index, problem->angle_count) {
        const double angle = radon_angle(problem, index);
        range.least = LESSER(range.least, angle);
        range.greatest = GREATER(range.greatest, angle);
        if (!isfinite(angle))
            range.bad_angle = LESSER(range.bad_angle, index);
    }
    range.least = -group_max(-range.least);
    range.greatest = group_max(range.greatest);
    range.bad_angle = (uint32_t)-group_max(-(double)range.bad_angle);
    return range;
}

/* How far a few roundings can have moved an angle. Those in f64 have often been float32 before. */
COLLECTIVE double angle_rounding(const radon_problem *problem, angle_range range) {
    const kiln_dtype dtype = problem->angles.dtype;
    const double relative = dtype == KILN_BF16 ? 0x1p-7 : dtype == KILN_F16 ? 0x1p-10 : 0x1p-21;
    return relative * fmax(fabs(range.least), fabs(range.greatest));
}

/* 180 or 360, if the angles are evenly spaced over that span, in any order and with or without its end.
 * Otherwise 0. */
COLLECTIVE uint32_t find_degree_span(radon_group group, const radon_problem *problem, angle_range range) {
    if (problem->angle_count < 2)
        return 0;
    /* The tolerance allows for degrees that were saved with two decimals. */
    const double tolerance = 0.011 + fmin(angle_rounding(problem, range), 1.0);
    const double extent = range.greatest - range.least, step = extent / (problem->angle_count - 1);
    const uint32_t span = fabs(extent - 180) <= tolerance || fabs(extent + step - 180) <= tolerance   ? 180
                          : fabs(extent - 360) <= tolerance || fabs(extent + step - 360) <= tolerance ? 360
                                                                                                      : 0;
    /* 75 golden angles are 179.997 radians. */
    if (span == 0 || fabs(step - RADON_GOLDEN_ANGLE) < 1e-5)
        return 0;
    double misfit = 0;
    GROUP_FOR(group, index, problem->angle_count) {
        const double along = radon_angle(problem, index) - range.least;
        misfit = fmax(misfit, fabs(along - step * rint(along / step)));
    }
    return group_max(misfit) <= tolerance ? span : 0;
}

#endif
