// Short kernels in a row. From sm_90 on, the next one can be set up while this one runs, which saves about a
// microsecond at each joint.
#ifndef KILN_KERNELS_CUDA_CHAIN_CUH
#define KILN_KERNELS_CUDA_CHAIN_CUH

#include "kernels/common/cuda/block.cuh"

// Every block of a chained kernel calls this before it touches what earlier kernels do, and before it ends.
DEVICE void await_earlier_kernels() {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Only for a kernel that ends soon: the next one's blocks hold their places while they wait.
DEVICE void admit_next_kernel() {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

DEVICE void take_turn_in_chain() {
    await_earlier_kernels();
    admit_next_kernel();
}

// As block_copy, but it may come before the wait, if the kernel ahead waited before it admitted this one, and
// only those before it wrote `from`. It reads past the multiprocessor's own cache, which may be stale.
template <typename T> DEVICE void block_copy_settled(T *to, const T *from) {
    static_assert(sizeof(T) % sizeof(uint32_t) == 0, "copied in words");
    for (size_t word = threadIdx.x; word < sizeof(T) / sizeof(uint32_t); word += blockDim.x) {
        const uint32_t bits = __ldcg(reinterpret_cast<const uint32_t *>(from) + word);
        memcpy(reinterpret_cast<uint32_t *>(to) + word, &bits, sizeof bits);
    }
    __syncthreads();
}

// Code for an older GPU, which the driver may have compiled for a newer one, does not wait.
static inline bool has_waiting_code([[maybe_unused]] const void *kernel) {
#ifdef __CUDACC__
    cudaFuncAttributes attributes;
    return cudaFuncGetAttributes(&attributes, kernel) == cudaSuccess && attributes.ptxVersion >= 90;
#else
    return false;
#endif
}

// For a kernel that calls await_earlier_kernels.
template <typename... Parameters, typename... Arguments>
static void launch_chained(void (*kernel)(Parameters...), cudaLaunchConfig_t config, Arguments... arguments) {
    // A thread launches on one GPU only.
    static thread_local const bool may_start_early = has_waiting_code(reinterpret_cast<const void *>(kernel));
    cudaLaunchAttribute early = {};
    early.id = cudaLaunchAttributeProgrammaticStreamSerialization;
    early.val.programmaticStreamSerializationAllowed = 1;
    config.attrs = &early;
    config.numAttrs = may_start_early;
    cudaLaunchKernelEx(&config, kernel, arguments...);
}

template <typename... Parameters, typename... Arguments>
static void launch_chained(void (*kernel)(Parameters...), dim3 grid, unsigned threads, void *stream,
                           Arguments... arguments) {
    launch_chained(kernel, launch_config(grid, threads, stream), arguments...);
}

#endif
