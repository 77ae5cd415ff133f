// A job as the kernels of one real type take it.
#ifndef KILN_RADON_CUDA_REAL_WORK_CUH
#define KILN_RADON_CUDA_REAL_WORK_CUH

#include "kernels/common/cuda/block.cuh"
#include "kernels/radon/cuda/work.h"
#include "kernels/radon/geometry.h"

namespace REAL_NAMESPACE {

// A real takes this many registers, so that fewer blocks of a kernel in float64 fit a multiprocessor.
constexpr unsigned REAL_WORDS = sizeof(real) / sizeof(uint32_t);

// Only float32 has packs of f16. Such a pack holds twice as many images. The benchmark row `radon-f16` gains
// from it.
constexpr bool HAS_HALVES = REAL_WORDS == 1;

struct real_work : radon_work {
    radon_fan_params fan;
    real inverse_scale, axis_fraction; // the axis falls this far past `axis_bin`, the nearest
    int32_t axis_bin;
};

DEVICE radon_ray *rays_of(const real_work &work, uint32_t angle) {
    return static_cast<radon_ray *>(work.rays) + uint64_t{angle} * work.problem.detectors;
}

DEVICE real *weights_of(const real_work &work, uint32_t angle) {
    return static_cast<real *>(work.weights) + uint64_t{angle} * work.problem.detectors;
}

DEVICE radon_view *views_of(const real_work &work) {
    return static_cast<radon_view *>(work.views);
}

DEVICE real *taps_of(const real_work &work) {
    return static_cast<real *>(work.taps);
}

// Returns the line's first bin, which follows its border.
DEVICE uint4 *line_of(const real_work &work, uint32_t pack, uint32_t angle) {
    return static_cast<uint4 *>(work.lines) +
           (uint64_t{pack} * work.problem.angle_count + angle) * (work.problem.bins + 2) + 1;
}

static void launch_part(void (*kernel)(real_work, uint64_t), unsigned threads, const void *given,
                        gpu_part part) {
    const radon_work &work = *static_cast<const radon_work *>(given);
    const radon_problem *problem = &work.problem;
    const double axis = radon_axis(problem) + problem->first_bin, nearest = round(axis);
    launch(kernel, part.blocks, threads, part.stream,
           real_work{work, radon_fan_params_of(problem), static_cast<real>(1 / radon_scale(problem)),
                     static_cast<real>(axis - nearest), static_cast<int32_t>(nearest)},
           part.first_block);
}

} // namespace REAL_NAMESPACE

#endif
