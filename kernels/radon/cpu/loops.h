/* The stages for one CPU level and one real type. The level's file first defines LANES, the reals in a
 * vector; LEVEL, the attribute that allows its instructions; and LEVEL_TABLE, the name to define. */
#ifndef KILN_RADON_CPU_LOOPS_H
#define KILN_RADON_CPU_LOOPS_H

#include "kernels/radon/cpu/samples.h"

VECTOR bool has_nonfinite(const radon_cpu_work *work) {
    return atomic_load_explicit(&work->nonfinite, memory_order_relaxed);
}

VECTOR lines image_lines(const radon_cpu_work *work, const radon_pack *pack, bool rows, uint32_t first,
                         uint32_t most) {
    const radon_problem *problem = &work->problem;
    int32_t pitch = (int32_t)problem->width + RADON_BORDER;
    uint32_t all = rows ? problem->height : problem->width;
    return (lines){rows ? image_row(problem, pack, first) : image_row(problem, pack, 0) + first,
                   rows ? pitch : 1,
                   rows ? 1 : pitch,
                   (int32_t)LESSER(all - first, most),
                   (int32_t)(rows ? problem->width : problem->height),
                   radon_centred(first, all),
                   has_nonfinite(work)};
}

/* Returns false if the ray misses all of the lines. */
VECTOR bool cross(samples *at, radon_ray ray, const lines *on, int most) {
    real first = radon_crossing(&ray, on->centred);
    real last = radon_crossing(&ray, on->centred + (real)(on->count - 1));
    if (GREATER(first, last) <= -1 || LESSER(first, last) >= (real)on->length)
        return false;
#pragma GCC unroll 1
    for (int i = 0; i < most; i++)
        at->places[i] = radon_crossing(&ray, on->centred + (real)counting[i]);
    weigh(at, on, most, false);
    return true;
}

/* Neighbouring rays go through a chunk of lines together, and find its pixels in the cache. */
LEVEL static void project(radon_cpu_work *work, const radon_pack *pack, uint32_t down, uint32_t across) {
    const radon_problem *problem = &work->problem;
    const uint32_t top = down * RADON_TILE, angles = LESSER(problem->angle_count - top, RADON_TILE);
    const uint32_t left = across * RADON_TILE, detectors = LESSER(problem->detectors - left, RADON_TILE);
    const radon_ray *rays = rays_of(work, top) + left;
    reals sums[RADON_TILE][RADON_TILE];
    samples at;
    memset(sums, 0, angles * sizeof *sums);
    for (uint32_t rows = 0; rows < 2; rows++) {
        uint32_t count = rows ? problem->height : problem->width;
        for (uint32_t first = 0; first < count && !op_job_stopped(work->job); first += RADON_CHUNK) {
            const lines on = image_lines(work, pack, rows, first, RADON_CHUNK);
            for (size_t angle = 0; angle < angles; angle++)
                for (size_t i = 0; i < detectors; i++) {
                    const radon_ray *ray = &rays[angle * problem->detectors + i];
                    if (ray->through_rows == rows && cross(&at, *ray, &on, RADON_CHUNK))
                        sums[angle][i] += gather(&at, &on);
                }
        }
    }
    for (uint32_t angle = 0; angle < angles; angle++) {
        for (size_t i = 0; i < detectors; i++)
            sums[angle][i] *= rays[(size_t)angle * problem->detectors + i].length;
        store_line(work, pack, top + angle, left, detectors, sums[angle]);
    }
}

/* The adjoint of `project`. A task writes only to its own band of lines, so it needs no lock. */
VECTOR void backproject_band(radon_cpu_work *work, const radon_pack *pack, bool rows, uint32_t band) {
    const radon_problem *problem = &work->problem;
    const lines on = image_lines(work, pack, rows, band * RADON_BAND, RADON_BAND);
    samples at;
    for (uint32_t top = 0; top < problem->angle_count && !op_job_stopped(work->job); top += RADON_TILE)
        for (uint32_t left = 0; left < problem->detectors && !op_job_stopped(work->job); left += RADON_TILE)
            for (uint32_t angle = top; angle < LESSER(top + RADON_TILE, problem->angle_count); angle++) {
                const radon_ray *rays = rays_of(work, angle);
                const reals *values = sinogram_row(problem, pack->sinogram, angle);
                for (uint32_t i = left, end = LESSER(left + RADON_TILE, problem->detectors); i < end; i++)
                    if (rays[i].through_rows == rows && cross(&at, rays[i], &on, RADON_BAND))
                        scatter(&at, &on, values[i]);
            }
}

LEVEL static void backproject_rows(radon_cpu_work *work, const radon_pack *pack, uint32_t down,
                                   uint32_t across) {
    (void)across;
    backproject_band(work, pack, true, down);
}

LEVEL static void backproject_columns(radon_cpu_work *work, const radon_pack *pack, uint32_t down,
                                      uint32_t across) {
    (void)across;
    backproject_band(work, pack, false, down);
}

/* to[i] gets the sum over j of from[j] times the tap at index origin + i - j. That index is unsigned, or GCC
 * would pass the taps from register to register, which takes nearly twice as long as loading them. */
VECTOR void convolve(const radon_cpu_work *work, uint32_t origin, const reals *from, uint32_t from_count,
                     reals *to, uint32_t to_count) {
    enum { AT_ONCE = 8 };
    for (uint32_t first = 0; first < to_count && !op_job_stopped(work->job); first += AT_ONCE) {
        reals sums[AT_ONCE] = {{0}};
        for (uint32_t bin = 0; bin < from_count; bin++) {
            const real *taps = (const real *)work->taps + (origin - bin + first);
#pragma GCC unroll 8
            for (int i = 0; i < AT_ONCE; i++)
                sums[i] = add_product(sums[i], taps[i], from[bin]);
        }
#pragma GCC unroll 8
        for (uint32_t i = 0; i < AT_ONCE; i++)
            if (first + i < to_count)
                to[first + i] = sums[i];
    }
}

/* FBP filters from the detectors to the bins. The taps are symmetric, so its adjoint just swaps the two. */
LEVEL static void filter(radon_cpu_work *work, const radon_pack *pack, uint32_t down, uint32_t across) {
    (void)across;
    const radon_problem *problem = &work->problem;
    const bool adjoint = problem->kind == RADON_FBP_ADJOINT;
    const uint32_t central = problem->bins - 1;
    reals *detectors = sinogram_row(problem, pack->sinogram, down);
    reals *bins = sinogram_row(problem, pack->filtered, down);
    if (!adjoint)
        clear_line(bins, problem->bins);
    if (problem->filter == RADON_NO_FILTER) {
        reals *seen = bins + problem->first_bin;
        for (uint32_t i = 0; i < problem->detectors; i++)
            (adjoint ? detectors : seen)[i] = *central_tap(work) * (adjoint ? seen : detectors)[i];
    } else if (adjoint) {
        convolve(work, central + problem->first_bin, bins, problem->bins, detectors, problem->detectors);
    } else {
        convolve(work, central - problem->first_bin, detectors, problem->detectors, bins, problem->bins);
    }
    if (!adjoint)
        note_nonfinite(work, bins, problem->bins);
}

/* The filtered lines of a chunk of angles. */
VECTOR lines filtered_lines(const radon_cpu_work *work, const radon_pack *pack, uint32_t first_angle) {
    const radon_problem *problem = &work->problem;
    return (lines){.start = sinogram_row(problem, pack->filtered, first_angle),
                   .pitch = (int32_t)problem->bins + RADON_BORDER,
                   .step = 1,
                   .count = (int32_t)LESSER(problem->angle_count - first_angle, RADON_CHUNK),
                   .length = (int32_t)problem->bins,
                   .nonfinite = has_nonfinite(work)};
}

VECTOR void find_footprints(samples *at, const radon_cpu_work *work, radon_fan_params fan, const lines *on,
                            size_t first_angle, uint32_t row, uint32_t column) {
    const real *cosines = (real *)work->cosines + first_angle, *sines = (real *)work->sines + first_angle;
    const real x = radon_centred(column, work->problem.width), y = -radon_centred(row, work->problem.height);
#pragma GCC unroll 1
    for (int i = 0; i < RADON_CHUNK; i++) {
        radon_footprint footprint = radon_footprint_of(&fan, (radon_view){cosines[i], sines[i]}, x, y);
        at->places[i] = footprint.bin;
        at->scales[i] = footprint.magnification * footprint.magnification;
    }
    weigh(at, on, RADON_CHUNK, true);
}

LEVEL static void interpolate(radon_cpu_work *work, const radon_pack *pack, uint32_t down, uint32_t across) {
    const radon_problem *problem = &work->problem;
    const radon_fan_params fan = radon_fan_params_of(problem);
    const uint32_t top = down * RADON_TILE, rows = LESSER(problem->height - top, RADON_TILE);
    const uint32_t left = across * RADON_TILE, columns = LESSER(problem->width - left, RADON_TILE);
    reals sums[RADON_TILE][RADON_TILE];
    memset(sums, 0, rows * sizeof *sums);
    for (uint32_t first = 0; first < problem->angle_count && !op_job_stopped(work->job);
         first += RADON_CHUNK) {
        const lines on = filtered_lines(work, pack, first);
        for (uint32_t row = 0; row < rows; row++)
            for (uint32_t i = 0; i < columns; i++) {
                samples at;
                find_footprints(&at, work, fan, &on, first, top + row, left + i);
                sums[row][i] += gather(&at, &on);
            }
    }
    for (uint32_t row = 0; row < rows; row++)
        store_line(work, pack, top + row, left, columns, sums[row]);
}

/* The adjoint of `interpolate`. A task owns the lines of its angles. */
LEVEL static void interpolate_adjoint(radon_cpu_work *work, const radon_pack *pack, uint32_t down,
                                      uint32_t across) {
    (void)across;
    const radon_problem *problem = &work->problem;
    const radon_fan_params fan = radon_fan_params_of(problem);
    const uint32_t first = down * RADON_CHUNK;
    const lines on = filtered_lines(work, pack, first);
    for (ptrdiff_t i = 0; i < on.count; i++)
        clear_line(on.start + i * on.pitch, problem->bins);
    for (uint32_t row = 0; row < problem->height && !op_job_stopped(work->job); row++) {
        const reals *pixels = image_row(problem, pack, row);
        for (uint32_t column = 0; column < problem->width; column++) {
            samples at;
            find_footprints(&at, work, fan, &on, first, row, column);
            scatter(&at, &on, pixels[column]);
        }
    }
}

const radon_simd LEVEL_TABLE = {
    .lanes = LANES,
    .find_rays = find_rays,
    .find_views = find_views,
    .find_taps = find_taps,
    .find_weights = find_weights,
    .pack_image = pack_image,
    .pack_sinogram = pack_sinogram,
    .project = project,
    .backproject_rows = backproject_rows,
    .backproject_columns = backproject_columns,
    .unpack_image = unpack_image,
    .filter = filter,
    .interpolate = interpolate,
    .interpolate_adjoint = interpolate_adjoint,
    .unpack_sinogram = unpack_sinogram,
};

#endif
