// Shared memory whose size the launch gives. Only that can pass 48 KiB, and each GPU has its own limit.
#ifndef KILN_KERNELS_CUDA_SIZED_SHARED_CUH
#define KILN_KERNELS_CUDA_SIZED_SHARED_CUH

#include "kernels/common/cuda/block.cuh"

// Left for the kernel's own `__shared__` variables.
constexpr size_t FIXED_SHARED_BYTES = 4608;

#ifdef __CUDACC__
DEVICE double *sized_shared_memory() {
    extern __shared__ double sized[];
    return sized;
}

// On this thread's GPU. A thread launches on one GPU only.
static inline size_t max_sized_shared_bytes() {
    static thread_local int bytes;
    if (int device = 0; bytes == 0 && cudaGetDevice(&device) == cudaSuccess)
        cudaDeviceGetAttribute(&bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin, device);
    return GREATER(static_cast<size_t>(bytes), FIXED_SHARED_BYTES) - FIXED_SHARED_BYTES;
}

// A thread calls it before it launches KERNEL. It asks for the most, so that no other thread lowers it.
template <auto KERNEL> static void allow_sized_shared_memory() {
    static thread_local bool is_allowed;
    is_allowed =
        is_allowed || cudaFuncSetAttribute(KERNEL, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                           static_cast<int>(max_sized_shared_bytes())) == cudaSuccess;
}
#else
DEVICE double *sized_shared_memory() {
    return static_cast<double *>(emulator::sized_shared_memory());
}

static inline size_t max_sized_shared_bytes() {
    return emulator::MAX_SHARED_BYTES - FIXED_SHARED_BYTES;
}

template <auto KERNEL> static void allow_sized_shared_memory() {
}
#endif

#endif
