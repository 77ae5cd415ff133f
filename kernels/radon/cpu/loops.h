/* The stages for one CPU level. The level's file first defines LANES, the floats in a vector; LEVEL, the
 * attribute that allows its instructions; and LEVEL_TABLE, the name to define. */
#ifndef KILN_RADON_CPU_LOOPS_H
#define KILN_RADON_CPU_LOOPS_H

#include "kernels/radon/cpu/packs.h"

/* Consecutive lines of a pack. The limit on a side keeps an offset among them within 32 bits. */
typedef struct lines {
    floats *start;
    int32_t pitch, step; /* to the next line, and along one */
    int32_t count, length;
    float centred; /* of the first */
} lines;

/* A place on each of the lines, between the vector at `offsets` and the next. */
typedef struct samples {
    _Alignas(64) float places[RADON_STRETCH];
    float scales[RADON_STRETCH];
    float before[RADON_STRETCH], after[RADON_STRETCH];
    int32_t offsets[RADON_STRETCH];
} samples;

static const _Alignas(64) int32_t counting[RADON_STRETCH] = {0,  1,  2,  3,  4,  5,  6,  7,  8,  9,  10,
                                                             11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21,
                                                             22, 23, 24, 25, 26, 27, 28, 29, 30, 31};

/* A place that is off its line, or NaN, goes to the border behind it. */
VECTOR void weigh(samples *at, const lines *on, int most, bool scaled) {
    const floats end = (floats){0} + (float)on->length;
    for (int i = 0; i < most; i += LANES) {
        floats place = *(floats *)&at->places[i];
        integers inside = (place > -1.0F) & (place < end);
        place = (floats)((inside & (integers)place) | (~inside & (integers)end));
        integers whole = __builtin_convertvector(place, integers) + (place < 0.0F);
        floats after = place - __builtin_convertvector(whole, floats), before = 1.0F - after;
        if (scaled) {
            floats scale = (floats)(inside & *(integers *)&at->scales[i]);
            before *= scale;
            after *= scale;
        }
        *(floats *)&at->before[i] = before;
        *(floats *)&at->after[i] = after;
        *(integers *)&at->offsets[i] = whole * on->step + *(const integers *)&counting[i] * on->pitch;
    }
}

VECTOR floats gather(const samples *at, const lines *on) {
    const floats *first = on->start, *second = first + on->step;
    floats sums[4] = {{0}};
    int i = 0;
    for (; i + 1 < on->count; i += 2) {
        sums[0] = add_product(sums[0], at->before[i], first[at->offsets[i]]);
        sums[1] = add_product(sums[1], at->after[i], second[at->offsets[i]]);
        sums[2] = add_product(sums[2], at->before[i + 1], first[at->offsets[i + 1]]);
        sums[3] = add_product(sums[3], at->after[i + 1], second[at->offsets[i + 1]]);
    }
    if (i < on->count) {
        sums[0] = add_product(sums[0], at->before[i], first[at->offsets[i]]);
        sums[1] = add_product(sums[1], at->after[i], second[at->offsets[i]]);
    }
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

VECTOR void scatter(const samples *at, const lines *on, floats value) {
    for (int i = 0; i < on->count; i++) {
        floats *pixel = on->start + at->offsets[i];
        pixel[0] = add_product(pixel[0], at->before[i], value);
        pixel[on->step] = add_product(pixel[on->step], at->after[i], value);
    }
}

VECTOR lines image_lines(const radon_problem *problem, const radon_pack *pack, bool rows, uint32_t first,
                         uint32_t most) {
    int32_t pitch = (int32_t)problem->width + RADON_BORDER;
    uint32_t all = rows ? problem->height : problem->width;
    return (lines){rows ? image_row(problem, pack, first) : image_row(problem, pack, 0) + first,
                   rows ? pitch : 1,
                   rows ? 1 : pitch,
                   (int32_t)LESSER(all - first, most),
                   (int32_t)(rows ? problem->width : problem->height),
                   radon_centred(first, all)};
}

/* False if the ray misses all of the lines. */
VECTOR bool cross(samples *at, radon_ray ray, const lines *on, int most) {
    float first = radon_crossing(&ray, on->centred);
    float last = radon_crossing(&ray, on->centred + (float)(on->count - 1));
    if (GREATER(first, last) <= -1 || LESSER(first, last) >= (float)on->length)
        return false;
#pragma GCC unroll 1
    for (int i = 0; i < most; i++)
        at->places[i] = radon_crossing(&ray, on->centred + (float)counting[i]);
    weigh(at, on, most, false);
    return true;
}

/* Neighbouring rays go through a stretch of lines together, and find its pixels in the cache. */
LEVEL static void project(radon_cpu_work *work, const radon_pack *pack, uint32_t down, uint32_t across) {
    const radon_problem *problem = &work->problem;
    const uint32_t top = down * RADON_TILE, angles = LESSER(problem->angle_count - top, RADON_TILE);
    const uint32_t left = across * RADON_TILE, detectors = LESSER(problem->detectors - left, RADON_TILE);
    const radon_ray *rays = work->rays + (size_t)top * problem->detectors + left;
    floats sums[RADON_TILE][RADON_TILE];
    samples at;
    memset(sums, 0, angles * sizeof *sums);
    for (uint32_t rows = 0; rows < 2; rows++) {
        uint32_t count = rows ? problem->height : problem->width;
        for (uint32_t first = 0; first < count && !op_job_stopped(work->job); first += RADON_STRETCH) {
            const lines on = image_lines(problem, pack, rows, first, RADON_STRETCH);
            for (size_t angle = 0; angle < angles; angle++)
                for (size_t i = 0; i < detectors; i++) {
                    const radon_ray *ray = &rays[angle * problem->detectors + i];
                    if (ray->through_rows == rows && cross(&at, *ray, &on, RADON_STRETCH))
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

/* Projection backwards. A ray writes only to lines that it goes through, so bands need no locks. */
VECTOR void spread(radon_cpu_work *work, const radon_pack *pack, bool rows, uint32_t band) {
    const radon_problem *problem = &work->problem;
    const lines on = image_lines(problem, pack, rows, band * RADON_BAND, RADON_BAND);
    samples at;
    for (uint32_t top = 0; top < problem->angle_count && !op_job_stopped(work->job); top += RADON_TILE)
        for (uint32_t left = 0; left < problem->detectors && !op_job_stopped(work->job); left += RADON_TILE)
            for (uint32_t angle = top; angle < LESSER(top + RADON_TILE, problem->angle_count); angle++) {
                const radon_ray *rays = work->rays + (size_t)angle * problem->detectors;
                const floats *values = sinogram_row(problem, pack->sinogram, angle);
                for (uint32_t i = left, end = LESSER(left + RADON_TILE, problem->detectors); i < end; i++)
                    if (rays[i].through_rows == rows && cross(&at, rays[i], &on, RADON_BAND))
                        scatter(&at, &on, values[i]);
            }
}

LEVEL static void spread_rows(radon_cpu_work *work, const radon_pack *pack, uint32_t down, uint32_t across) {
    (void)across;
    spread(work, pack, true, down);
}

LEVEL static void spread_columns(radon_cpu_work *work, const radon_pack *pack, uint32_t down,
                                 uint32_t across) {
    (void)across;
    spread(work, pack, false, down);
}

LEVEL static void filter(radon_cpu_work *work, const radon_pack *pack, uint32_t down, uint32_t across) {
    (void)across;
    enum { AT_ONCE = 8 };
    const uint32_t detectors = work->problem.detectors;
    const floats *from = sinogram_row(&work->problem, pack->sinogram, down);
    floats *to = sinogram_row(&work->problem, pack->filtered, down);
    clear_line(to, detectors);
    for (uint32_t first = 0; first < detectors && !op_job_stopped(work->job); first += AT_ONCE) {
        floats sums[AT_ONCE] = {{0}};
        for (uint32_t bin = 0; bin < detectors; bin++) {
            const float *taps = work->taps + (detectors - 1 - bin + first);
#pragma GCC unroll 8
            for (int i = 0; i < AT_ONCE; i++)
                sums[i] = add_product(sums[i], taps[i], from[bin]);
        }
#pragma GCC unroll 8
        for (uint32_t i = 0; i < AT_ONCE; i++)
            if (first + i < detectors)
                to[first + i] = sums[i];
    }
}

VECTOR floats sum_shadows(const radon_cpu_work *work, radon_lens lens, const lines *on, size_t first_angle,
                          float x, float y) {
    const float *cosines = work->cosines + first_angle, *sines = work->sines + first_angle;
    samples at;
#pragma GCC unroll 1
    for (int i = 0; i < RADON_STRETCH; i++) {
        radon_shadow shadow = radon_shadow_of(&lens, (radon_view){cosines[i], sines[i]}, x, y);
        at.places[i] = shadow.bin;
        at.scales[i] = shadow.magnification * shadow.magnification;
    }
    weigh(&at, on, RADON_STRETCH, true);
    return gather(&at, on);
}

LEVEL static void interpolate(radon_cpu_work *work, const radon_pack *pack, uint32_t down, uint32_t across) {
    const radon_problem *problem = &work->problem;
    const radon_lens lens = radon_lens_of(problem);
    const uint32_t top = down * RADON_TILE, rows = LESSER(problem->height - top, RADON_TILE);
    const uint32_t left = across * RADON_TILE, columns = LESSER(problem->width - left, RADON_TILE);
    floats sums[RADON_TILE][RADON_TILE];
    memset(sums, 0, rows * sizeof *sums);
    for (uint32_t first = 0; first < problem->angle_count && !op_job_stopped(work->job);
         first += RADON_STRETCH) {
        const lines on = {.start = sinogram_row(problem, pack->filtered, first),
                          .pitch = (int32_t)problem->detectors + RADON_BORDER,
                          .step = 1,
                          .count = (int32_t)LESSER(problem->angle_count - first, RADON_STRETCH),
                          .length = (int32_t)problem->detectors};
        for (uint32_t row = 0; row < rows; row++)
            for (uint32_t i = 0; i < columns; i++)
                sums[row][i] += sum_shadows(work, lens, &on, first, radon_centred(left + i, problem->width),
                                            -radon_centred(top + row, problem->height));
    }
    for (uint32_t row = 0; row < rows; row++)
        store_line(work, pack, top + row, left, columns, sums[row]);
}

const radon_simd LEVEL_TABLE = {
    .lanes = LANES,
    .pack_image = pack_image,
    .pack_sinogram = pack_sinogram,
    .project = project,
    .spread_rows = spread_rows,
    .spread_columns = spread_columns,
    .unpack_image = unpack_image,
    .filter = filter,
    .interpolate = interpolate,
};

#endif
