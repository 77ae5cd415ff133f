/* Where rays cross the image and where pixels fall on the detector, in the real type of the file at hand. */
#ifndef KILN_RADON_GEOMETRY_H
#define KILN_RADON_GEOMETRY_H

#include "kernels/radon/problem.h"
#include "kernels/radon/real.h"

#include <assert.h>

#ifdef __cplusplus
namespace REAL_NAMESPACE {
#endif

/* Joseph's method ("An improved algorithm for reprojecting rays through pixel images", 1982) takes a ray
 * through each row, or each column, and interpolates along it. Projection and its adjoint both take a
 * crossing from radon_crossing, so their weights are the same. */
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

/* The numbers that map a pixel onto the detector. A parallel beam is a fan whose `inverse_source` is 0. */
typedef struct radon_fan_params {
    real inverse_source; /* 1 / source */
    real scale;          /* bins for each pixel, at the centre */
    real centre;         /* the bin on which the axis falls */
} radon_fan_params;

PORTABLE radon_fan_params radon_fan_params_of(const radon_problem *problem) {
    radon_fan_params fan = {(real)(problem->source > 0 ? 1 / problem->source : 0), (real)radon_scale(problem),
                            (real)(radon_axis(problem) + problem->first_bin)};
    return fan;
}

typedef struct radon_footprint {
    real bin;           /* on which the pixel's centre falls */
    real reach;         /* no ray further from that has a weight for the pixel */
    real magnification; /* relative to that at the image's centre */
} radon_footprint;

/* How far a ray with this normal can pass from the middle of a square of pixels, and still have a weight. */
PORTABLE real radon_half_extent(real normal_x, real normal_y, uint32_t side) {
    real most = real_max(real_abs(normal_x), real_abs(normal_y));
    return side == 1 ? most : most + 0.5F * (real)(side - 1) * (real_abs(normal_x) + real_abs(normal_y));
}

/* The footprint on the detector of a square of `side` by `side` pixels, whose middle is at (x, y). */
PORTABLE radon_footprint radon_square_footprint(const radon_fan_params *fan, radon_view view, real x, real y,
                                                uint32_t side) {
    real across = x * view.cosine + y * view.sine;
    radon_footprint footprint = {0, radon_half_extent(view.cosine, view.sine, side), 1};
    if (fan->inverse_source > 0) {
        real depth = 1 + (y * view.cosine - x * view.sine) * fan->inverse_source,
             aside = across * fan->inverse_source;
        real half_extent = radon_half_extent(view.cosine * depth + aside * view.sine,
                                             view.sine * depth - aside * view.cosine, side);
        real thickness = (real)side * fan->inverse_source;
        footprint.magnification = 1 / depth;
        footprint.reach =
            depth > 1.5F * thickness ? half_extent * footprint.magnification / (depth - thickness) : INFINITY;
    }
    footprint.bin = fan->centre + across * footprint.magnification * fan->scale;
    footprint.reach *= fan->scale;
    return footprint;
}

PORTABLE radon_footprint radon_footprint_of(const radon_fan_params *fan, radon_view view, real x, real y) {
    return radon_square_footprint(fan, view, x, y, 1);
}

#ifdef __cplusplus
} // namespace REAL_NAMESPACE
#endif

#endif
