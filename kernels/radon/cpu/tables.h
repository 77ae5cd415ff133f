/* The stages that find a job's geometry, once for all images. An angle that goes bad after it was examined
 * gives places that are NaN, which the other stages take for a miss. */
#ifndef KILN_RADON_CPU_TABLES_H
#define KILN_RADON_CPU_TABLES_H

#include "kernels/radon/cpu/work.h"
#include "kernels/radon/filter.h"
#include "kernels/radon/geometry.h"

static inline radon_ray *rays_of(const radon_cpu_work *work, uint32_t angle) {
    return (radon_ray *)work->rays + (size_t)angle * work->problem.detectors;
}

static inline real *weights_of(const radon_cpu_work *work, uint32_t angle) {
    return (real *)work->weights + (size_t)angle * work->problem.detectors;
}

/* The tap for the distance 0. */
static inline real *central_tap(const radon_cpu_work *work) {
    return (real *)work->taps + work->problem.bins - 1;
}

static void find_rays(radon_cpu_work *work, const radon_pack *pack, uint32_t down, uint32_t across) {
    (void)pack;
    (void)across;
    const radon_problem problem = work->problem;
    const double angle = radon_angle(&problem, down);
    radon_ray *rays = rays_of(work, down);
    for (uint32_t detector = 0; detector < problem.detectors; detector++)
        rays[detector] = radon_ray_of(&problem, angle, detector);
}

static void find_views(radon_cpu_work *work, const radon_pack *pack, uint32_t down, uint32_t across) {
    (void)pack;
    (void)across;
    for (uint32_t index = down * RADON_CHUNK; index < (down + 1) * RADON_CHUNK; index++) {
        const radon_view view =
            radon_view_of(index < work->problem.angle_count ? radon_angle(&work->problem, index) : 0);
        ((real *)work->cosines)[index] = view.cosine;
        ((real *)work->sines)[index] = view.sine;
    }
}

/* Also finds what the weights need of each detector. */
static void find_taps(radon_cpu_work *work, const radon_pack *pack, uint32_t down, uint32_t across) {
    (void)pack;
    (void)down;
    (void)across;
    const radon_problem *problem = &work->problem;
    real *taps = central_tap(work);
    memset(work->taps, 0, (2 * problem->bins + RADON_TILE) * sizeof *taps);
    for (int64_t i = 0; i < problem->bins; i++)
        taps[-i] = taps[i] = (real)radon_tap(problem, (uint32_t)i);
    for (uint32_t i = 0; i < problem->detectors; i++)
        work->detectors[i] = radon_detector_of(problem, i);
}

static void find_weights(radon_cpu_work *work, const radon_pack *pack, uint32_t down, uint32_t across) {
    (void)pack;
    (void)across;
    real *weights = weights_of(work, down);
    for (uint32_t i = 0; i < work->problem.detectors; i++)
        weights[i] = (real)radon_ray_weight(&work->problem, &work->scan, down, &work->detectors[i]);
}

#endif
