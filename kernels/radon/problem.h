/* One request for a Radon transform, as the backends see it. */
#ifndef KILN_RADON_PROBLEM_H
#define KILN_RADON_PROBLEM_H

#include "kernels/common/strided.h"

#define RADON_PI 3.14159265358979323846

typedef enum radon_kind { RADON_FORWARD, RADON_ADJOINT, RADON_FBP, RADON_FBP_ADJOINT } radon_kind;
typedef enum radon_filter {
    RADON_RAMP,
    RADON_SHEPP_LOGAN,
    RADON_COSINE,
    RADON_HAMMING,
    RADON_HANN,
    RADON_NO_FILTER
} radon_filter;

typedef struct radon_problem {
    radon_kind kind;
    radon_filter filter;
    uint32_t images, height, width, angle_count, detectors;

    /* A line of a packed sinogram has `bins`, and detector 0 is bin `first_bin`. FBP pads the detector's
     * shorter side, since the pixels that fall there need the filter's tails. */
    uint32_t bins, first_bin;

    bool in_float64; /* positions, tables and sums */
    double spacing, offset;
    double source, focal; /* from the source to the centre, and to the detector; 0 for a parallel beam */
    strided image, sinogram, angles;
} radon_problem;

/* The errors that show only in the data. */
typedef struct radon_status {
    uint32_t bad_angle;   /* the first that is not finite, or RADON_NO_BAD_ANGLE */
    uint32_t degree_span; /* what the angles span if they look like degrees, or else 0 */
    uint32_t overflowed;
} radon_status;

#define RADON_NO_BAD_ANGLE UINT32_MAX

enum { RADON_RAY_REALS = 4, RADON_VIEW_REALS = 2 }; /* the sizes of radon_ray and radon_view */

PORTABLE bool radon_takes_images(radon_kind kind) {
    return kind == RADON_FORWARD || kind == RADON_FBP_ADJOINT;
}

PORTABLE bool radon_filters(radon_kind kind) {
    return kind == RADON_FBP || kind == RADON_FBP_ADJOINT;
}

PORTABLE uint32_t radon_real_bytes(const radon_problem *problem) {
    return problem->in_float64 ? sizeof(double) : sizeof(float);
}

PORTABLE double radon_angle(const radon_problem *problem, uint32_t index) {
    return load_double(problem->angles.data, problem->angles.dtype, index * problem->angles.strides[0]);
}

/* The place on the detector on which the rotation axis falls. */
PORTABLE double radon_axis(const radon_problem *problem) {
    return 0.5 * (problem->detectors - 1.0) + problem->offset;
}

/* Returns the number of detectors that one pixel spans, at the image's centre. */
PORTABLE double radon_scale(const radon_problem *problem) {
    return (problem->source > 0 ? problem->focal / problem->source : 1) / problem->spacing;
}

PORTABLE double radon_fan_angle(const radon_problem *problem, uint32_t detector) {
    double along = (detector - radon_axis(problem)) * problem->spacing;
    return problem->source > 0 ? atan(along / problem->focal) : 0.0;
}

/* Returns false if a finite sum is too large for f16. */
PORTABLE bool radon_store(const strided *result, int64_t offset, double sum) {
    store_double(result->data, result->dtype, offset, sum);
    return result->dtype != KILN_F16 || !(fabsf((float)sum) >= 65520.0F && fabsf((float)sum) < INFINITY);
}

#endif
