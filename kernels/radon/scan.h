/* Examines a job's angles: refuses bad ones, and finds what FBP's weights need to know of the scan. */
#ifndef KILN_RADON_SCAN_H
#define KILN_RADON_SCAN_H

#include "kernels/radon/circle.h"

/* The span from which on a scan sees every line that meets both the image's inscribed circle and either side
 * of the detector. */
COLLECTIVE double scan_complete_span(const radon_problem *problem) {
    if (problem->source == 0)
        return RADON_PI;
    const double shorter_side = fmax(0.5 * (problem->detectors - 1.0) - fabs(problem->offset), 0.0);
    const double radius = 0.5 * LESSER(problem->height, problem->width);
    return RADON_PI +
           2 * fmin(atan(shorter_side * problem->spacing / problem->focal), asin(radius / problem->source));
}

/* Whether evenly spaced angles over this span all get the weight 1. */
COLLECTIVE bool scan_span_is_uniform(const radon_problem *problem, double span, double tolerance) {
    const bool is_fan = problem->source > 0;
    if (span <= scan_complete_span(problem) + (is_fan ? -2 : 2) * tolerance)
        return true;
    const double period = is_fan ? 2 * RADON_PI : RADON_PI;
    return problem->offset == 0 && fabs(span - period * rint(span / period)) <= 2 * tolerance;
}

/* Recognises the usual scan, evenly spaced and in order, without a sort. */
COLLECTIVE bool scan_is_uniform_as_given(radon_group group, const radon_problem *problem, angle_range range) {
    const double step = (range.greatest - range.least) / (problem->angle_count - 1);
    const double tolerance = even_tolerance(angle_rounding(problem, range), step);
    double rising = 0, falling = 0;
    GROUP_FOR(group, index, problem->angle_count) {
        const double angle = radon_angle(problem, index);
        rising = fmax(rising, fabs(range.least + step * index - angle));
        falling = fmax(falling, fabs(range.greatest - step * index - angle));
    }
    return (group_max(rising) <= tolerance || group_max(falling) <= tolerance) &&
           scan_span_is_uniform(problem, step * problem->angle_count, tolerance);
}

/* Whether the wedges of the full turn hold lines that no opposite ray measures: in a half acquisition, whose
 * longer side is twice the shorter or more, or where two wedges face each other. */
COLLECTIVE bool scan_loses_lines(const radon_problem *problem, const radon_wedge *wedges, uint32_t count) {
    if (count > 0 && 6 * fabs(problem->offset) > problem->detectors - 1.0)
        return true;
    const double fan_angle = scan_complete_span(problem) - RADON_PI;
    for (uint32_t i = 0; i < count; i++)
        for (uint32_t j = 0; j < i; j++)
            if (fabs(remainder(wedges[i].middle - wedges[j].middle + RADON_PI, 2 * RADON_PI)) <
                wedges[i].half_width + wedges[j].half_width + fan_angle)
                return true;
    return false;
}

/* Fills in the tables, but for `uniform`, which it returns. */
COLLECTIVE bool scan_find_shares(radon_group group, const radon_problem *problem, angle_range range,
                                 const radon_scan_tables *tables) {
    const double rounding = fmax(angle_rounding(problem, range), 0x1p-21 * RADON_PI);
    double directions = RADON_PI; /* that a parallel beam covers */
    if (problem->source == 0) {
        const circle_coverage half_turn = circle_divide(group, problem, RADON_PI, CIRCLE_MIN_WEDGE, rounding,
                                                        tables, tables->half_turn_shares);
        directions = half_turn.covered;
        /* Only the full turn tells an even scan that stops short from one that has dropped a frame. */
        const bool may_stop_short = half_turn.even_span > 0 && half_turn.even_span < RADON_PI;
        if (problem->offset == 0 && !may_stop_short)
            return false;
    }
    circle_coverage turn =
        circle_divide(group, problem, 2 * RADON_PI, CIRCLE_MIN_WEDGE, rounding, tables, tables->turn_shares);
    if (turn.even_span > 0 &&
        scan_span_is_uniform(problem, turn.even_span,
                             even_tolerance(rounding, turn.even_span / problem->angle_count)))
        return true;
    if (scan_loses_lines(problem, tables->scan->wedges, turn.wedge_count))
        turn = circle_divide(group, problem, 2 * RADON_PI, CIRCLE_MIN_LOSSY_WEDGE, rounding, tables,
                             tables->turn_shares);
    if (group.rank == 0) {
        tables->scan->wedge_count = turn.wedge_count;
        tables->scan->covered = turn.covered;
        tables->scan->gain = RADON_PI / (problem->source == 0 ? directions : fmin(turn.covered, RADON_PI));
    }
    return false;
}

/* `tables` is filled in unless it has no `scan`, and is fit to read even after a error. */
COLLECTIVE radon_status scan_examine(radon_group group, const radon_problem *problem,
                                     const radon_scan_tables *tables) {
    const angle_range range = find_angle_range(group, problem);
    radon_status status = {range.bad_angle, 0, false};
    if (status.bad_angle == RADON_NO_BAD_ANGLE)
        status.degree_span = find_degree_span(group, problem, range);
    if (!tables->scan)
        return status;
    const bool uniform = status.bad_angle != RADON_NO_BAD_ANGLE || status.degree_span != 0 ||
                         problem->angle_count < 2 || scan_is_uniform_as_given(group, problem, range) ||
                         scan_find_shares(group, problem, range, tables);
    if (group.rank == 0)
        tables->scan->uniform = uniform;
    return status;
}

#endif
