// The entries of an item's gradient that have an occupancy.
#ifndef KILN_CTC_CUDA_GRADIENT_CUH
#define KILN_CTC_CUDA_GRADIENT_CUH

#include "kernels/loss/cuda/place.cuh"

struct ctc_gradient {
    loss_values grad;
    kiln_dtype dtype;
    uint32_t item;
    bool normalized;
    double scale;

    __device__ __forceinline__ ctc_gradient(const loss_work &work, uint32_t index)
        : grad(work.problem.grad), dtype(work.problem.dtype), item(index),
          normalized(work.problem.normalized), scale(loss_grad_scale(&work.problem, index)) {
    }

    __device__ __forceinline__ void fill(uint32_t frame, uint32_t class_index, double value) const {
        store_double(in_global_memory(grad.data), dtype,
                     loss_row_offset(&grad, item, frame, 0) + class_index * grad.class_stride, value);
    }

    __device__ __forceinline__ void store(uint32_t frame, uint32_t class_index, double probability,
                                          double occupancy) const {
        fill(frame, class_index, scale * ((normalized ? 0.0 : probability) - fmin(occupancy, 1.0)));
    }
};

#endif
