/* Some of a kernel's blocks, for one launch. */
#ifndef KILN_KERNELS_CUDA_PART_H
#define KILN_KERNELS_CUDA_PART_H

#include <math.h>
#include <stdint.h>

/* Deadlines and cancellations are seen between slices, each of which ends in a wait for the stream. */
#define GPU_SLICE_US 5000.0

enum { GPU_MIN_BLOCKS = 128, GPU_MAX_BLOCKS = 1 << 30 };

typedef struct gpu_part {
    uint64_t first_block;
    uint32_t blocks;
    void *stream;
} gpu_part;

typedef void gpu_launcher(const void *work, gpu_part part);

/* How many of the blocks that are left to launch in so much time. */
static inline uint32_t gpu_blocks_within(uint64_t left, double block_us, double room_us) {
    double fitting = room_us / block_us;
    fitting = fmin(fmax(fitting, GPU_MIN_BLOCKS), GPU_MAX_BLOCKS);
    return (uint32_t)(left < (uint64_t)fitting ? left : (uint64_t)fitting);
}

#endif
