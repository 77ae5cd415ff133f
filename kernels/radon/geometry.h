/* One request for a Radon transform as the backends see it, and the arithmetic that they share. */
#ifndef KILN_RADON_GEOMETRY_H
#define KILN_RADON_GEOMETRY_H

#include "kernels/common/strided.h"

#include <math.h>

#define RADON_PI 3.14159265358979323846

typedef enum radon_kind { RADON_FORWARD, RADON_ADJOINT, RADON_FBP } radon_kind;
typedef enum radon_filter {
    RADON_RAMP,
    RADON_SHEPP_LOGAN,
    RADON_COSINE,
    RADON_HAMMING,
    RADON_HANN
} radon_filter;

typedef struct radon_problem {
    radon_kind kind;
    radon_filter filter;
    uint32_t images, height, width, angle_count, detectors;
    double spacing;
    double source, focal; /* from the source to the centre, and to the detector; 0 for a parallel beam */
    strided image, sinogram, angles;
} radon_problem;

/* What only a look at the data shows. */
typedef struct radon_fault {
    uint32_t bad_angle; /* the first that is not finite, or RADON_NO_FAULT */
    uint32_t overflowed;
} radon_fault;

#define RADON_NO_FAULT UINT32_MAX

/* Joseph's method takes a ray through each row, or each column, and interpolates along it. Projection and its
 * adjoint both take a crossing from radon_crossing, so their weights are the same. */
typedef struct __attribute__((aligned(16))) radon_ray {
    float middle, slope; /* where it crosses the central line, and how far that moves with each line */
    float length;        /* of the ray, for each line */
    uint32_t through_rows;
} radon_ray;

typedef struct radon_view {
    float cosine, sine;
} radon_view;

PORTABLE double radon_fan_angle(const radon_problem *problem, uint32_t detector) {
    double along = (detector - 0.5 * (problem->detectors - 1.0)) * problem->spacing;
    return problem->source > 0 ? atan(along / problem->focal) : 0.0;
}

PORTABLE radon_ray radon_ray_of(const radon_problem *problem, double angle, uint32_t detector) {
    double fan = radon_fan_angle(problem, detector), cosine = cos(angle - fan), sine = sin(angle - fan);
    double offset = problem->source > 0 ? problem->source * sin(fan)
                                        : (detector - 0.5 * (problem->detectors - 1.0)) * problem->spacing;
    radon_ray ray;
    ray.through_rows = fabs(cosine) >= fabs(sine);
    ray.middle = (float)(ray.through_rows ? 0.5 * (problem->width - 1.0) + offset / cosine
                                          : 0.5 * (problem->height - 1.0) - offset / sine);
    ray.slope = (float)(ray.through_rows ? sine / cosine : cosine / sine);
    ray.length = (float)(1 / fmax(fabs(cosine), fabs(sine)));
    return ray;
}

/* How far a row, or a column, is past the central one. */
PORTABLE float radon_centred(uint32_t line, uint32_t lines) {
    return (float)line - 0.5F * (float)(lines - 1);
}

/* The column at which the ray crosses a row, or the row at which it crosses a column. */
PORTABLE float radon_crossing(const radon_ray *ray, float centred_line) {
#ifdef __CUDA_ARCH__
    return fmaf(ray->slope, centred_line, ray->middle);
#else
    return ray->slope * centred_line + ray->middle;
#endif
}

/* The problem's numbers for finding a pixel on the detector. A parallel beam is a fan with no `nearness`. */
typedef struct radon_lens {
    float nearness; /* 1 / source */
    float scale;    /* bins for each pixel, at the centre */
    float centre;   /* the bin in the middle */
} radon_lens;

PORTABLE radon_lens radon_lens_of(const radon_problem *problem) {
    bool fan = problem->source > 0;
    radon_lens lens = {(float)(fan ? 1 / problem->source : 0),
                       (float)((fan ? problem->focal / problem->source : 1) / problem->spacing),
                       0.5F * ((float)problem->detectors - 1)};
    return lens;
}

typedef struct radon_shadow {
    float bin;           /* on which the pixel's centre falls */
    float reach;         /* no ray further from that has a weight for the pixel */
    float magnification; /* over that at the centre */
} radon_shadow;

/* How far a ray with this normal can pass from the middle of a square of pixels, and still have a weight. */
PORTABLE float radon_spread(float normal_x, float normal_y, uint32_t side) {
    float most = fmaxf(fabsf(normal_x), fabsf(normal_y));
    return side == 1 ? most : most + 0.5F * (float)(side - 1) * (fabsf(normal_x) + fabsf(normal_y));
}

/* Of a square of `side` by `side` pixels, whose middle is at (x, y). */
PORTABLE radon_shadow radon_square_shadow(const radon_lens *lens, radon_view view, float x, float y,
                                          uint32_t side) {
    float across = x * view.cosine + y * view.sine;
    radon_shadow shadow = {0, radon_spread(view.cosine, view.sine, side), 1};
    if (lens->nearness > 0) {
        float depth = 1 + (y * view.cosine - x * view.sine) * lens->nearness, aside = across * lens->nearness;
        float spread = radon_spread(view.cosine * depth + aside * view.sine,
                                    view.sine * depth - aside * view.cosine, side);
        float thickness = (float)side * lens->nearness;
        shadow.magnification = 1 / depth;
        shadow.reach =
            depth > 1.5F * thickness ? spread * shadow.magnification / (depth - thickness) : INFINITY;
    }
    shadow.bin = lens->centre + across * shadow.magnification * lens->scale;
    shadow.reach *= lens->scale;
    return shadow;
}

PORTABLE radon_shadow radon_shadow_of(const radon_lens *lens, radon_view view, float x, float y) {
    return radon_square_shadow(lens, view, x, y, 1);
}

/* The spectrum |f| within ±1/2, as a response at any distance. */
PORTABLE double radon_ramp(double distance) {
    double x = RADON_PI * distance;
    return distance == 0 ? 0.25 : sin(x) / (2 * x) + (cos(x) - 1) / (2 * x * x);
}

/* A window of cosines shifts the ramp's response, so each filter has a closed form. The taps include FBP's
 * constant factors. */
PORTABLE double radon_tap(const radon_problem *problem, uint32_t distance) {
    double n = distance, shift = problem->filter == RADON_COSINE ? 0.5 : 1;
    double own = problem->filter == RADON_RAMP      ? 1
                 : problem->filter == RADON_COSINE  ? 0
                 : problem->filter == RADON_HAMMING ? 0.54
                                                    : 0.5;
    double tap =
        problem->filter == RADON_SHEPP_LOGAN
            ? 2 / (RADON_PI * RADON_PI * (1 - 4 * n * n))
            : own * radon_ramp(n) + 0.5 * (1 - own) * (radon_ramp(n - shift) + radon_ramp(n + shift));
    return tap * RADON_PI / problem->angle_count *
           (problem->source > 0 ? problem->focal / problem->source : 1) / problem->spacing;
}

/* False if a finite sum is too large for f16. */
PORTABLE bool radon_store(const strided *result, int64_t offset, float sum) {
    store_double(result->data, result->dtype, offset, (double)sum);
    return result->dtype != KILN_F16 || !(fabsf(sum) >= 65520.0F && fabsf(sum) < INFINITY);
}

#endif
