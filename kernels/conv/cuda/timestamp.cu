// Records the GPU's own time before and after a pass whose tactic is being profiled.
#include "kernels/common/cuda/block.cuh"
#include "kernels/conv/cuda/work.h"

#ifdef __CUDACC__
DEVICE uint64_t device_clock_ns() {
    uint64_t time;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
    return time;
}
#endif

static __global__ void __launch_bounds__(WARP) timestamp(uint64_t *time_ns) {
    if (threadIdx.x == 0)
        *time_ns = device_clock_ns();
}

void conv_launch_timestamp(const void *work, gpu_part part) {
    launch(timestamp, 1, WARP, part.stream, static_cast<const conv_timestamp *>(work)->time_ns);
}
