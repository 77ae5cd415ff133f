// The geometry, found once for all images. The first block checks the angles, and the others take a ray each.
#include "kernels/common/cuda/block.cuh"
#include "kernels/radon/cuda/work.h"

DEVICE double angle_at(const radon_problem &problem, uint32_t index) {
    return load_double(problem.angles.data, problem.angles.dtype, index * problem.angles.strides[0]);
}

DEVICE void find_views(const radon_work &work) {
    __shared__ uint32_t first_bad;
    if (threadIdx.x == 0)
        first_bad = RADON_NO_FAULT;
    __syncthreads();
    for (uint32_t index = threadIdx.x; index < work.problem.angle_count; index += RADON_THREADS) {
        const double angle = angle_at(work.problem, index);
        if (!isfinite(angle))
            atomicMin(&first_bad, index);
        work.views[index] = isfinite(angle)
                                ? radon_view{static_cast<float>(cos(angle)), static_cast<float>(sin(angle))}
                                : radon_view{1, 0};
    }
    __syncthreads();
    if (threadIdx.x == 0)
        work.fault->bad_angle = first_bad;
}

static __global__ void __launch_bounds__(RADON_THREADS) fill_tables(radon_work work, uint64_t first_block) {
    const radon_problem &problem = work.problem;
    const uint64_t block = first_block + blockIdx.x, index = (block - 1) * RADON_THREADS + threadIdx.x;
    if (block == 0) {
        find_views(work);
    } else if (problem.kind == RADON_FBP && index < problem.detectors) {
        work.taps[index] = static_cast<float>(radon_tap(&problem, static_cast<uint32_t>(index)));
        work.fan_weights[index] =
            static_cast<float>(cos(radon_fan_angle(&problem, static_cast<uint32_t>(index))));
    } else if (problem.kind != RADON_FBP && index < uint64_t{problem.angle_count} * problem.detectors) {
        work.rays[index] =
            radon_ray_of(&problem, angle_at(problem, static_cast<uint32_t>(index / problem.detectors)),
                         static_cast<uint32_t>(index % problem.detectors));
    }
}

void radon_launch_tables(const void *work, gpu_part part) {
    launch(fill_tables, part.blocks, RADON_THREADS, part.stream, *static_cast<const radon_work *>(work),
           part.first_block);
}
