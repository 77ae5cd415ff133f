/* The part of a kernel's grid that one launch covers. steps.h cuts a long kernel into several such parts. */
#ifndef KILN_KERNELS_CUDA_PART_H
#define KILN_KERNELS_CUDA_PART_H

#include <stdint.h>

typedef struct gpu_part {
    uint64_t first_block;
    uint32_t blocks;
    uint32_t wavefront; /* 0, unless the step was added with gpu_steps_add_wavefronts */
    void *stream;
} gpu_part;

typedef void gpu_launcher(const void *work, gpu_part part);

#endif
