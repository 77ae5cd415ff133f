// The two sides of the simple loss, am and lm, whose sum is never stored.
//
// A side's factors are exp(x - peak), and the normalisers and both gradients are their products. These are
// taken in float32 unless the input is f64. The factors of lm are 0 at the blank and at the row's label,
// whose terms are added in float64, since it is they that cancel at a confident node. Every float32 sum then
// has positive terms.
#ifndef KILN_RNNT_CUDA_SIMPLE_SIDES_CUH
#define KILN_RNNT_CUDA_SIMPLE_SIDES_CUH

#include "kernels/rnnt/cuda/gemm.cuh"
#include "kernels/rnnt/cuda/nodes.cuh"
#include "kernels/rnnt/cuda/simple.h"
#include "kernels/rnnt/smoothing.h"

DEVICE double less_peak(double value, double peak) {
    return peak > LOG_ZERO ? value - peak : LOG_ZERO;
}

// An item's am or lm.
struct simple_side {
    const void *data;
    int64_t first, row_stride, class_stride;
    uint64_t first_row; // among the rows of both sides of all the items
    simple_row *records;
    uint32_t blank; // LOSS_NONE for am
    uint32_t rows;  // within the item's lengths
    kiln_dtype dtype;

    __device__ __forceinline__ int64_t offset(uint32_t row, uint32_t class_index) const {
        return first + row * row_stride + class_index * class_stride;
    }

    __device__ __forceinline__ double below_peak(uint32_t row, uint32_t class_index) const {
        return less_peak(value<double>(row, class_index), records[row].peak);
    }

    template <typename Real> __device__ __forceinline__ Real value(uint32_t row, uint32_t class_index) const {
        return load_real<Real>(in_global_memory(data), dtype, offset(row, class_index));
    }

    // The rounding of the value's difference from the peak is put back, as it grows with that difference.
    template <typename Real>
    __device__ __forceinline__ Real factor(Real own, simple_row record, uint32_t class_index) const {
        const Real peak = sizeof(Real) == sizeof(float) ? record.narrow_peak : static_cast<Real>(record.peak);
        const Real gap = own - peak, peak_part = gap - own,
                   lost = (own - (gap - peak_part)) - (peak + peak_part);
        const Real power = exp(gap);
        // With no branch, the loads and exponentials of a thread's factors overlap.
        const bool is_left_out = (class_index == blank) | (class_index == record.label);
        const Real corrected = fma(power, lost, power);
        return ((gap > Real{-800}) & !is_left_out) ? corrected : Real{0};
    }
};

// A side's factors as an operand of gemm_tile. The depth runs over the classes, or else over the rows.
template <typename Real, bool OVER_CLASSES> struct side_factors {
    const simple_side &side;
    uint32_t first, classes; // `first` is the tile's first row, or else its first class
    gemm_loads loads = {OVER_CLASSES};

    __device__ __forceinline__ Real fetch(uint32_t i, uint32_t k) const {
        const uint32_t row = OVER_CLASSES ? first + i : k, class_index = OVER_CLASSES ? k : first + i;
        return row < side.rows && class_index < classes ? side.value<Real>(row, class_index)
                                                        : static_cast<Real>(LOG_ZERO);
    }

    __device__ __forceinline__ Real finish(Real value, uint32_t i, uint32_t k) const {
        const uint32_t row = OVER_CLASSES ? first + i : k;
        return side.factor(value, side.records[LESSER(row, side.rows - 1)], OVER_CLASSES ? k : first + i);
    }
};

DEVICE simple_side side_of(const loss_work &work, uint32_t item, loss_lengths lengths, bool is_lm) {
    const loss_problem &problem = work.problem;
    const loss_values &values = is_lm ? problem.lm : problem.logits;
    const uint64_t first_row =
        uint64_t{item} * (problem.frames + work.u_count) + (is_lm ? problem.frames : 0);
    return {values.data,
            item * values.item_stride,
            is_lm ? values.row_stride : values.frame_stride,
            values.class_stride,
            first_row,
            in_global_memory(work.side_rows) + first_row,
            is_lm ? problem.blank : LOSS_NONE,
            is_lm ? lengths.labels + 1 : lengths.frames,
            problem.dtype};
}

// The logits of a node's blank and label, less the two peaks.
DEVICE loss_pair joint_logits(const simple_side &am, const simple_side &lm, uint32_t frame, uint32_t u,
                              uint32_t blank, uint32_t label) {
    return {am.below_peak(frame, blank) + lm.below_peak(u, blank),
            label != LOSS_NONE ? am.below_peak(frame, label) + lm.below_peak(u, label) : LOG_ZERO};
}

// In a kernel with a warp for each row of am and then of lm, this is the warp's row.
struct side_row {
    bool is_lm;
    uint32_t row;
};

DEVICE side_row find_side_row(const loss_work &work, const loss_place &place) {
    const uint32_t index = static_cast<uint32_t>(place.part) * LOSS_WARPS + warp_index();
    const bool is_lm = index >= work.problem.frames;
    return {is_lm, is_lm ? index - work.problem.frames : index};
}

#endif
