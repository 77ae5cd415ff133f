// All of the kernels, in one real type.
#ifndef KILN_RADON_CUDA_LAUNCHERS_CUH
#define KILN_RADON_CUDA_LAUNCHERS_CUH

#include "kernels/radon/cuda/backproject.cuh"
#include "kernels/radon/cuda/fbp_adjoint.cuh"
#include "kernels/radon/cuda/image_groups.cuh"
#include "kernels/radon/cuda/project.cuh"
#include "kernels/radon/cuda/sinograms.cuh"
#include "kernels/radon/cuda/tables.cuh"

namespace REAL_NAMESPACE {

constexpr radon_launchers LAUNCHERS = {launch_tables,
                                       launch_weights,
                                       launch_pack_images,
                                       launch_pack_sinograms,
                                       launch_filter,
                                       launch_project,
                                       launch_pack_image_groups,
                                       launch_project_image_groups,
                                       launch_backproject,
                                       launch_interpolate_adjoint};

} // namespace REAL_NAMESPACE

#endif
