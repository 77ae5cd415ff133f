/* The checks on a job's angles. */
#ifndef KILN_RADON_ANGLES_H
#define KILN_RADON_ANGLES_H

#include "kernels/radon/group.h"
#include "kernels/radon/problem.h"

#define RADON_GOLDEN_RATIO 1.61803398874989485

/* As radians, a scan in degrees has many turns and few views in each. */
#define DEGREES_MIN_STEP 0.09
enum { DEGREES_MIN_ANGLES = 8, DEGREES_MIN_TURNS = 8 };

typedef struct angle_range {
    double least, greatest;
    uint32_t bad_angle; /* as in radon_status */
} angle_range;

COLLECTIVE angle_range find_angle_range(radon_group group, const radon_problem *problem) {
    angle_range range = {HUGE_VAL, -HUGE_VAL, RADON_NO_BAD_ANGLE};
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

/* Whether a step is 2π or π over the golden ratio plus a whole number, as are the golden angle and the tiny
 * ones (Wundrak et al., "A small surrogate for the golden angle in time-resolved radial MRI based on
 * generalized Fibonacci sequences", 2015). */
COLLECTIVE bool step_is_golden(double step, double relative_tolerance) {
    const double in_turn = 2 * RADON_PI / step;
    return step >= DEGREES_MIN_STEP &&
           (fabs(remainder(in_turn - RADON_GOLDEN_RATIO, 1.0)) <= relative_tolerance * in_turn ||
            fabs(remainder(in_turn - 2 * RADON_GOLDEN_RATIO, 2.0)) <= relative_tolerance * in_turn);
}

/* How far the angles are from whole steps past the least. */
COLLECTIVE double find_step_misfit(radon_group group, const radon_problem *problem, angle_range range,
                                   double step) {
    double misfit = 0;
    GROUP_FOR(group, index, problem->angle_count) {
        const double along = radon_angle(problem, index) - range.least;
        misfit = fmax(misfit, fabs(along - step * rint(along / step)));
    }
    return group_max(misfit);
}

/* Whether even angles span `span`, with or without its end. */
COLLECTIVE bool steps_span(double extent, double step, double span, double tolerance) {
    return fabs(extent - span) <= tolerance || fabs(extent + step - span) <= tolerance;
}

/* The distance from the least angle to the greatest, rounded, if they look like degrees. Otherwise 0. */
COLLECTIVE uint32_t find_degree_span(radon_group group, const radon_problem *problem, angle_range range) {
    const double extent = range.greatest - range.least, turn = 2 * RADON_PI;
    if (problem->angle_count < 2 || extent <= DEGREES_MIN_TURNS * turn || !isfinite(extent))
        return 0;
    const double step = extent / (problem->angle_count - 1),
                 rounding = fmin(angle_rounding(problem, range), 1.0);
    const double misfit = find_step_misfit(group, problem, range, step);
    const uint32_t span = (uint32_t)rint(fmin(extent, (double)UINT32_MAX));

    /* The tolerance allows for degrees that were saved with two decimals. 75 golden angles are 179.997. */
    const double tolerance = 0.011 + rounding;
    if (misfit <= tolerance &&
        (steps_span(extent, step, 180, tolerance) || steps_span(extent, step, 360, tolerance)))
        return step_is_golden(step, 4e-6) ? 0 : span;

    if (problem->angle_count < DEGREES_MIN_ANGLES || step < DEGREES_MIN_STEP || range.least < -361 ||
        range.greatest > 721)
        return 0;
    /* A round step is in degrees, although 1.2 and 2.4 are all but golden. */
    if (misfit > 0.002 + rounding || fabs(remainder(step, 0.05)) <= 4e-6 * step)
        return span;
    const double whole_turns = turn * ceil(extent / turn - 1e-3);
    /* The wider tolerance allows for a golden angle that was typed as 111.25 or 23.63 degrees. */
    return step_is_golden(step, 3e-4) || steps_span(extent, step, whole_turns, 1e-6 * extent) ? 0 : span;
}

#endif
