// The implicit GEMM of y (fprop) and of dx (dgrad), whose rows are pixels.
#include "kernels/conv/cuda/implicit_gemm.cuh"

void conv_launch_fprop_dgrad(const void *work, gpu_part part) {
    launch_implicit_gemm<left_by_rows>(*static_cast<const conv_work *>(work), part);
}
