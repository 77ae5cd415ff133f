/* Where rays cross the image and where pixels fall on the detector, in the real type of the file at hand. */
#ifndef KILN_RADON_GEOMETRY_H
#define KILN_RADON_GEOMETRY_H

#include "kernels/radon/problem.h"
#include "kernels/radon/real.h"

#include <assert.h>

#ifdef __cplusplus
namespace REAL_NAMESPACE {
#endif

/* Joseph's method takes a ray through each row, or each column, and interpolates along it. Projection and its
 * adjoint both take a crossing from radon_crossing, so their weights are the same. */
typedef struct __attribute__((aligned(16))) radon_ray {
    real middle, slope; /* where it crosses the central line, and how far that moves with each line */
    real length;        /* of the ray, for each line */
    uint32_t through_rows;
} radon_ray;

typedef struct radon_view {
    real cosine, sine;
} radon_view;

static_assert(sizeof(radon_ray) == RADON_RAY_REALS * sizeof(real) &&
                  sizeof(radon_view) == RADON_VIEW_REALS * sizeof(real),
              "the backends size the tables without these types");

/* In float64, the rounding of an angle such as π/2 would give a ray's neighbours weights of 1e-16, through
 * which an inf or NaN would reach it. `value` is the angle's sine or cosine. */
PORTABLE double radon_snapped(double value, double angle) {
    return sizeof(real) == sizeof(double) && fabs(value) < 0x1p-52 * fmin(fabs(angle), 16.0) ? 0 : value;
}

PORTABLE radon_view radon_view_of(double angle) {
    radon_view view = {(real)radon_snapped(cos(angle), angle), (real)radon_snapped(sin(angle), angle)};
    return view;
}

PORTABLE radon_ray radon_ray_of(const radon_problem *problem, double angle, uint32_t detector) {
    double fan = radon_fan_angle(problem, detector), normal = angle - fan;
    double cosine = radon_snapped(cos(normal), normal), sine = radon_snapped(sin(normal), normal);
    double distance = problem->source > 0 ? problem->source * sin(fan)
                                          : (detector - radon_axis(problem)) * problem->spacing;
    radon_ray ray;
    ray.through_rows = fabs(cosine) >= fabs(sine);
    ray.middle = (real)(ray.through_rows ? 0.5 * (problem->width - 1.0) + distance / cosine
                                         : 0.5 * (problem->height - 1.0) - distance / sine);
    ray.slope = (real)(ray.through_rows ? sine / cosine : cosine / sine);
    ray.length = (real)(1 / fmax(fabs(cosine), fabs(sine)));
    return ray;
}

/* How far a row, or a column, is past the central one. */
PORTABLE real radon_centred(uint32_t line, uint32_t lines) {
    return (real)line - 0.5F * (real)(lines - 1);
}

/* The column at which the ray crosses a row, or the row at which it crosses a column. */
PORTABLE real radon_crossing(const radon_ray *ray, real centred_line) {
#ifdef __CUDA_ARCH__
    return real_fma(ray->slope, centred_line, ray->middle);
#else
    return ray->slope * centred_line + ray->middle;
#endif
}

/* The problem's numbers for finding a pixel on the detector. A parallel beam is a fan with no `nearness`. */
typedef struct radon_lens {
    real nearness; /* 1 / source */
    real scale;    /* bins for each pixel, at the centre */
    real centre;   /* the bin on which the axis falls */
} radon_lens;

PORTABLE radon_lens radon_lens_of(const radon_problem *problem) {
    radon_lens lens = {(real)(problem->source > 0 ? 1 / problem->source : 0), (real)radon_scale(problem),
                       (real)(radon_axis(problem) + problem->first_bin)};
    return lens;
}

typedef struct radon_shadow {
    real bin;           /* on which the pixel's centre falls */
    real reach;         /* no ray further from that has a weight for the pixel */
    real magnification; /* over that at the centre */
} radon_shadow;

/* How far a ray with this normal can pass from the middle of a square of pixels, and still have a weight. */
PORTABLE real radon_spread(real normal_x, real normal_y, uint32_t side) {
    real most = real_max(real_abs(normal_x), real_abs(normal_y));
    return side == 1 ? most : most + 0.5F * (real)(side - 1) * (real_abs(normal_x) + real_abs(normal_y));
}

/* Of a square of `side` by `side` pixels, whose middle is at (x, y). */
PORTABLE radon_shadow radon_square_shadow(const radon_lens *lens, radon_view view, real x, real y,
                                          uint32_t side) {
    real across = x * view.cosine + y * view.sine;
    radon_shadow shadow = {0, radon_spread(view.cosine, view.sine, side), 1};
    if (lens->nearness > 0) {
        real depth = 1 + (y * view.cosine - x * view.sine) * lens->nearness, aside = across * lens->nearness;
        real spread = radon_spread(view.cosine * depth + aside * view.sine,
                                   view.sine * depth - aside * view.cosine, side);
        real thickness = (real)side * lens->nearness;
        shadow.magnification = 1 / depth;
        shadow.reach =
            depth > 1.5F * thickness ? spread * shadow.magnification / (depth - thickness) : INFINITY;
    }
    shadow.bin = lens->centre + across * shadow.magnification * lens->scale;
    shadow.reach *= lens->scale;
    return shadow;
}

PORTABLE radon_shadow radon_shadow_of(const radon_lens *lens, radon_view view, real x, real y) {
    return radon_square_shadow(lens, view, x, y, 1);
}

#ifdef __cplusplus
} // namespace REAL_NAMESPACE
#endif

#endif
