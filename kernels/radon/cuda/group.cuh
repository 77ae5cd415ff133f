// A block of RADON_THREADS as the group that examines the angles.
#ifndef KILN_RADON_CUDA_GROUP_CUH
#define KILN_RADON_CUDA_GROUP_CUH

#include "kernels/common/cuda/block.cuh"
#include "kernels/radon/cuda/work.h"

#define COLLECTIVE DEVICE
#include "kernels/radon/group.h"

template <typename T, typename Combine> DEVICE T group_reduce(T value, Combine combine) {
    __shared__ T of_warp[RADON_THREADS / WARP];
    for (int distance = WARP / 2; distance > 0; distance /= 2)
        value = combine(value, __shfl_xor_sync(ALL_LANES, value, distance));
    __syncthreads(); // the last reduction's readers are done
    if (lane_index() == 0)
        of_warp[warp_index()] = value;
    __syncthreads();
    value = of_warp[0];
    for (unsigned warp = 1; warp < RADON_THREADS / WARP; warp++)
        value = combine(value, of_warp[warp]);
    return value;
}

COLLECTIVE void group_wait() {
    __syncthreads();
}

COLLECTIVE double group_max(double value) {
    return group_reduce(value, [](double one, double other) { return fmax(one, other); });
}

COLLECTIVE uint32_t group_sum(uint32_t value) {
    return group_reduce(value, [](uint32_t one, uint32_t other) { return one + other; });
}

COLLECTIVE bool group_stopped(radon_group /*group*/) {
    return false;
}

#endif
