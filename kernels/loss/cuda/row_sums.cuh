// Finds the maximum (the peak) and the sum of exponentials of a block's rows in one read, by online softmax.
#ifndef KILN_LOSS_CUDA_ROW_SUMS_CUH
#define KILN_LOSS_CUDA_ROW_SUMS_CUH

#include "kernels/loss/cuda/packs.cuh"
#include "kernels/loss/cuda/work.h"

// The running sum over part of a row. The values that equal the peak are counted apart from the rest.
template <typename Real> struct partial_sum {
    Real peak, ties, rest;

    __device__ __forceinline__ void raise_to(Real higher) {
        if (higher > peak) {
            rest = (rest + ties) * exp_of(peak - higher);
            ties = 0;
            peak = higher;
        }
    }
};

template <typename Element, unsigned WIDTH>
DEVICE partial_sum<typename Element::real> sum_share(const typename Element::stored *row, uint32_t classes,
                                                     int64_t stride, uint32_t group) {
    using real = typename Element::real;
    constexpr unsigned PACKS = LOSS_VALUES_PER_THREAD / WIDTH;
    partial_sum<real> sum = {Element::lowest, 0, 0};
    for (uint32_t first = (threadIdx.x & (group - 1)) * WIDTH; first < classes;
         first += group * LOSS_VALUES_PER_THREAD) {
        pack<Element, WIDTH> packs[PACKS];
#pragma unroll
        for (unsigned i = 0; i < PACKS; i++) {
            const uint32_t column = first + i * group * WIDTH;
#pragma unroll
            for (auto &value : packs[i].at)
                value = Element::minus_infinity;
            if (column < classes)
                packs[i] = *reinterpret_cast<const pack<Element, WIDTH> *>(
                    address_of_pack<WIDTH>(row, column, stride));
        }
        real values[LOSS_VALUES_PER_THREAD], peak = sum.peak, rest = 0;
#pragma unroll
        for (unsigned i = 0; i < LOSS_VALUES_PER_THREAD; i++) {
            values[i] = Element::widen(packs[i / WIDTH].at[i % WIDTH]);
            peak = fmax(peak, values[i]);
        }
        sum.raise_to(peak);
#pragma unroll
        for (real value : values) {
            const real gap = value - peak, share = exp_of(gap);
            if (gap == 0)
                sum.ties += 1;
            else
                rest += share;
        }
        sum.rest += rest;
    }
    return sum;
}

template <typename Real> DEVICE partial_sum<Real> join_lanes(partial_sum<Real> sum, uint32_t lanes) {
    Real peak = sum.peak;
    for (int distance = 1; distance < static_cast<int>(lanes); distance *= 2)
        peak = fmax(peak, __shfl_xor_sync(ALL_LANES, peak, distance));
    sum.raise_to(peak);
    for (int distance = 1; distance < static_cast<int>(lanes); distance *= 2) {
        sum.ties += __shfl_xor_sync(ALL_LANES, sum.ties, distance);
        sum.rest += __shfl_xor_sync(ALL_LANES, sum.rest, distance);
    }
    return sum;
}

// The whole block calls it. Thread i gives the address of row i, or null, and gets that row's sum.
template <typename Element>
DEVICE loss_row_sum sum_rows(const loss_work &work, const typename Element::stored *own_row) {
    using real = typename Element::real;
    __shared__ const typename Element::stored *rows[LOSS_THREADS];
    __shared__ partial_sum<real> partials[LOSS_THREADS];
    const loss_tiling tiling = work.tiling;
    const uint32_t classes = work.problem.classes, lanes = LESSER(tiling.group, WARP);
    const int64_t stride = work.problem.logits.class_stride;
    const uint32_t at_once = LOSS_THREADS / tiling.group, warps = tiling.group / lanes;
    rows[threadIdx.x] = own_row;
    __syncthreads();
    with_width<Element>(tiling.pack, [&](auto width) {
        uint32_t slot = threadIdx.x / lanes;
        for (uint32_t row = threadIdx.x / tiling.group; row < tiling.rows;
             row += at_once, slot += at_once * warps) {
            auto sum = join_lanes(sum_share<Element, decltype(width)::value>(
                                      rows[row], rows[row] ? classes : 0, stride, tiling.group),
                                  lanes);
            if ((threadIdx.x & (lanes - 1)) == 0)
                partials[slot] = sum;
        }
    });
    __syncthreads();
    if (!own_row)
        return {LOG_ZERO, 0.0};

    partial_sum<real> sum = partials[threadIdx.x * warps];
    for (uint32_t warp = 1; warp < warps; warp++) {
        partial_sum<real> other = partials[threadIdx.x * warps + warp];
        sum.raise_to(other.peak);
        other.raise_to(sum.peak);
        sum.ties += other.ties;
        sum.rest += other.rest;
    }
    if (sum.ties == 0)
        return {LOG_ZERO, static_cast<double>(sum.rest)};
    return {static_cast<double>(sum.peak), static_cast<double>(sum.rest) + static_cast<double>(sum.ties - 1)};
}

#endif
