/* Divides a circle among a job's angles. Each gets the arc that is nearer to it than to any other angle. A
 * missing wedge, which is a range that the scan leaves out, goes to none of them. */
#ifndef KILN_RADON_CIRCLE_H
#define KILN_RADON_CIRCLE_H

#include "kernels/radon/angles.h"
#include "kernels/radon/weights.h"

/* A wedge is a gap of more than MIN_WEDGE radians, and WEDGE_RATIO times as wide as the gaps beside it and as
 * the scan's usual gap. MIN_LOSSY_WEDGE is the limit where opposite rays cannot make up for the wedges. Views
 * are repeats where their gap is a REPEAT_RATIO-th of the mean, or less. */
#define CIRCLE_MIN_WEDGE 0.1
#define CIRCLE_MIN_LOSSY_WEDGE 0.5
enum { CIRCLE_WEDGE_RATIO = 4, CIRCLE_REPEAT_RATIO = 64 };

/* Gap i follows sorted[i]. */
typedef struct circle {
    double period;
    uint32_t count; /* at least 2 */
    double *sorted;
    double repeat_gap, wedge_gap;
} circle;

typedef struct circle_coverage {
    double
        even_span; /* of angles that are evenly spaced from one side of the widest gap to the other, or 0 */
    double covered;
    uint32_t wedge_count;
} circle_coverage;

COLLECTIVE double circle_fold(double angle, double period) {
    const double rest = fmod(angle, period);
    return rest < 0 ? rest + period : rest;
}

COLLECTIVE uint32_t circle_next(const circle *on, uint32_t index) {
    return index + 1 < on->count ? index + 1 : 0;
}

COLLECTIVE uint32_t circle_previous(const circle *on, uint32_t index) {
    return (index > 0 ? index : on->count) - 1;
}

COLLECTIVE double circle_gap(const circle *on, uint32_t index) {
    return (index + 1 < on->count ? on->sorted[index + 1] : on->sorted[0] + on->period) - on->sorted[index];
}

/* The nearest gap on one side of gap `index` that is not between repeats. The gaps add up to the period, so
 * there is one. */
COLLECTIVE uint32_t circle_gap_beside(const circle *on, uint32_t index, bool after) {
    do
        index = after ? circle_next(on, index) : circle_previous(on, index);
    while (circle_gap(on, index) <= on->repeat_gap);
    return index;
}

COLLECTIVE bool circle_is_wedge(const circle *on, uint32_t index) {
    const double gap = circle_gap(on, index);
    return gap > on->wedge_gap &&
           gap > CIRCLE_WEDGE_RATIO * fmax(circle_gap(on, circle_gap_beside(on, index, false)),
                                           circle_gap(on, circle_gap_beside(on, index, true)));
}

COLLECTIVE double circle_widest_gap_below(radon_group group, const circle *on, double limit) {
    double widest = 0;
    GROUP_FOR(group, index, on->count) {
        const double gap = circle_gap(on, index);
        widest = gap < limit && gap > widest ? gap : widest;
    }
    return group_max(widest);
}

COLLECTIVE uint32_t circle_count_gaps_from(radon_group group, const circle *on, double least) {
    uint32_t count = 0;
    GROUP_FOR(group, index, on->count) {
        count += circle_gap(on, index) >= least;
    }
    return group_sum(count);
}

/* Returns the widest gap after those that could be wedges: up to RADON_MAX_WEDGES, and fewer than half. */
COLLECTIVE double circle_usual_gap(radon_group group, const circle *on, double widest) {
    const uint32_t fewer_than_half = (circle_count_gaps_from(group, on, on->repeat_gap) - 1) / 2;
    const uint32_t passed_over = LESSER(fewer_than_half, (uint32_t)RADON_MAX_WEDGES);
    double gap = widest;
    for (uint32_t i = 0; i < passed_over && circle_count_gaps_from(group, on, gap) <= passed_over; i++)
        gap = circle_widest_gap_below(group, on, gap);
    return gap;
}

/* How far from its place an angle of an evenly spaced scan may be. */
COLLECTIVE double even_tolerance(double rounding, double step) {
    return fmin(rounding, step / 8);
}

/* The views at a wedge's sides reach into it by half of `before` and `after`. Gives the wedge's width. */
COLLECTIVE double circle_put_wedge(radon_group group, const circle *on, uint32_t index, double before,
                                   double after, radon_wedge *wedge) {
    const double width = circle_gap(on, index) - 0.5 * (before + after);
    if (group.rank == 0) {
        wedge->middle = on->sorted[index] + 0.5 * (before + width);
        wedge->half_width = 0.5 * width;
    }
    return width;
}

/* Finds `even_span`. The rest of the coverage is that of equal shares, with `covered` 0 where they do not
 * fit: the angles are uneven, or their widest gap is neither a step nor a wedge. */
COLLECTIVE circle_coverage circle_try_even(radon_group group, const circle *on, double widest,
                                           double rounding, radon_wedge *wedge) {
    uint32_t last = 0;
    GROUP_FOR(group, index, on->count) {
        last = circle_gap(on, index) == widest ? index : last;
    }
    last = (uint32_t)group_max(last);
    const double step = (on->period - widest) / (on->count - 1), tolerance = even_tolerance(rounding, step);
    double misfit = 0;
    GROUP_FOR(group, index, on->count) {
        const double behind = on->sorted[last] - on->sorted[index] + (index > last ? on->period : 0);
        misfit = fmax(misfit, fabs(behind - step * (index > last ? last + on->count - index : last - index)));
    }
    circle_coverage coverage = {0, 0, 0};
    if (group_max(misfit) > tolerance)
        return coverage;
    if (widest - step <= 2 * tolerance) {
        coverage.even_span = coverage.covered = on->period;
        return coverage;
    }
    coverage.even_span = on->period - (widest - step);
    if (widest > fmax(on->wedge_gap, CIRCLE_WEDGE_RATIO * step)) {
        coverage.covered = on->period - circle_put_wedge(group, on, last, step, step, wedge);
        coverage.wedge_count = 1;
    }
    return coverage;
}

COLLECTIVE circle_coverage circle_find_wedges(radon_group group, const circle *on, double even_span,
                                              radon_wedge *wedges) {
    circle_coverage coverage = {even_span, on->period, 0};
    for (uint32_t end = on->count; coverage.wedge_count < RADON_MAX_WEDGES; coverage.wedge_count++) {
        uint32_t past_last = 0;
        GROUP_FOR(group, index, end) {
            past_last = circle_is_wedge(on, index) ? index + 1 : past_last;
        }
        past_last = (uint32_t)group_max(past_last);
        if (past_last == 0)
            break;
        end = past_last - 1;
        coverage.covered -=
            circle_put_wedge(group, on, end, circle_gap(on, circle_gap_beside(on, end, false)),
                             circle_gap(on, circle_gap_beside(on, end, true)), &wedges[coverage.wedge_count]);
    }
    return coverage;
}

/* The repeats of a view divide its arc equally. The thread of the gap before them takes them all. */
COLLECTIVE void circle_find_arcs(radon_group group, const circle *on, double *arcs) {
    GROUP_FOR(group, index, on->count) {
        const double before = circle_gap(on, index);
        if (before <= on->repeat_gap)
            continue;
        const uint32_t first = circle_next(on, index), last = circle_gap_beside(on, index, true);
        const double after = circle_gap(on, last);
        const double outside = circle_is_wedge(on, index)  ? after
                               : circle_is_wedge(on, last) ? before
                                                           : 0.5 * (before + after);
        const double inside = on->sorted[last] - on->sorted[first] + (last < first ? on->period : 0);
        const uint32_t repeats = last + 1 + (last < first ? on->count : 0) - first;
        for (uint32_t i = 0, view = first; i < repeats; i++, view = circle_next(on, view))
            arcs[view] = (outside + inside) / repeats;
    }
    group_wait();
}

COLLECTIVE uint32_t circle_place_of(const circle *on, double angle) {
    const double folded = circle_fold(angle, on->period);
    uint32_t low = 0, high = on->count - 1;
    while (low < high) {
        const uint32_t middle = (low + high) / 2;
        if (on->sorted[middle] < folded)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* Fills in `shares` [A], with a mean of 1, and the scan's wedges. */
COLLECTIVE circle_coverage circle_divide(radon_group group, const radon_problem *problem, double period,
                                         double min_wedge, double rounding, const radon_scan_tables *tables,
                                         double *shares) {
    const uint32_t count = problem->angle_count;
    circle on = {period, count, tables->scratch, period / count / CIRCLE_REPEAT_RATIO, min_wedge};
    double *arcs = tables->scratch + count;
    GROUP_FOR(group, index, count) {
        on.sorted[index] = circle_fold(radon_angle(problem, index), period);
    }
    group_sort(group, on.sorted, count);
    const double widest = circle_widest_gap_below(group, &on, INFINITY);
    circle_coverage coverage = circle_try_even(group, &on, widest, rounding, tables->scan->wedges);
    const bool equal_shares = coverage.covered > 0;
    if (!equal_shares) {
        if (widest > min_wedge)
            on.wedge_gap = fmax(min_wedge, CIRCLE_WEDGE_RATIO * circle_usual_gap(group, &on, widest));
        coverage = circle_find_wedges(group, &on, coverage.even_span, tables->scan->wedges);
        circle_find_arcs(group, &on, arcs);
    }
    GROUP_FOR(group, index, count) {
        shares[index] =
            equal_shares ? 1
                         : arcs[circle_place_of(&on, radon_angle(problem, index))] * count / coverage.covered;
    }
    group_wait();
    return coverage;
}

#endif
