// All of the kernels, in one real type.
#ifndef KILN_RADON_CUDA_LAUNCHERS_CUH
#define KILN_RADON_CUDA_LAUNCHERS_CUH

#include "kernels/radon/cuda/backproject_parallel.cuh"
#include "kernels/radon/cuda/fbp_adjoint.cuh"
#include "kernels/radon/cuda/image_groups.cuh"
#include "kernels/radon/cuda/project.cuh"
#include "kernels/radon/cuda/sinograms.cuh"
#include "kernels/radon/cuda/tables.cuh"

namespace REAL_NAMESPACE {

template <auto KERNEL> static void launch_kernel(const void *work, gpu_part part) {
    launch_part(KERNEL, RADON_THREADS, work, part);
}

constexpr radon_launchers LAUNCHERS = {launch_tables,
                                       launch_kernel<fill_weights>,
                                       launch_kernel<pack_images>,
                                       launch_kernel<pack_sinograms>,
                                       launch_filter,
                                       launch_project,
                                       launch_kernel<pack_image_groups>,
                                       launch_kernel<project_image_groups>,
                                       launch_backproject,
                                       launch_backproject_parallel,
                                       launch_interpolate_adjoint};

} // namespace REAL_NAMESPACE

#endif
