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

template <typename Real, unsigned COUNT>
DEVICE void add_values(partial_sum<Real> &sum, const Real (&values)[COUNT]) {
    Real peak = sum.peak, rest = 0;
#pragma unroll
    for (const Real value : values)
        peak = fmax(peak, value);
    sum.raise_to(peak);
#pragma unroll
    for (const Real value : values) {
        const Real gap = value - peak, share = exp_of(gap);
        if (gap == 0)
            sum.ties += 1;
        else
            rest += share;
    }
    sum.rest += rest;
}

// Adds COUNT values, in packs that lie `step` columns apart from `first` on.
template <typename Element, unsigned WIDTH, unsigned COUNT>
DEVICE void add_packs(partial_sum<typename Element::real> &sum, const typename Element::stored *row,
                      int64_t stride, uint32_t first, uint32_t end, uint32_t step) {
    pack<Element, WIDTH> packs[COUNT / WIDTH] = {};
#pragma unroll
    for (unsigned i = 0; i < COUNT / WIDTH; i++) {
        const uint32_t column = first + i * step;
#pragma unroll
        for (auto &value : packs[i].at)
            value = Element::minus_infinity;
        if (column < end)
            packs[i] =
                *reinterpret_cast<const pack<Element, WIDTH> *>(address_of_pack<WIDTH>(row, column, stride));
    }
    typename Element::real values[COUNT];
#pragma unroll
    for (unsigned i = 0; i < COUNT; i++)
        values[i] = Element::widen(packs[i / WIDTH].at[i % WIDTH]);
    add_values(sum, values);
}

template <typename Element, unsigned WIDTH>
DEVICE partial_sum<typename Element::real> sum_share(const typename Element::stored *row, uint32_t classes,
                                                     int64_t stride, const loss_tiling &tiling) {
    partial_sum<typename Element::real> sum = {Element::lowest, 0, 0};
    const row_body<WIDTH> body(row, classes);
    const uint32_t rank = threadIdx.x & (tiling.group - 1), step = tiling.group * WIDTH,
                   round = tiling.group * LOSS_VALUES_PER_THREAD;
    const auto edge =
        body.edge(rank) < classes ? in_global_memory(row)[body.edge(rank)] : Element::minus_infinity;
    uint32_t first = body.first;
    for (; first + round / 2 < body.end; first += round)
        add_packs<Element, WIDTH, LOSS_VALUES_PER_THREAD>(sum, row, stride, first + rank * WIDTH, body.end,
                                                          step);
    if (first < body.end)
        add_packs<Element, WIDTH, LOSS_VALUES_PER_THREAD / 2>(sum, row, stride, first + rank * WIDTH,
                                                              body.end, step);
    if (tiling.has_edges)
        add_values(sum, {Element::widen(edge)});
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
                                      rows[row], rows[row] ? classes : 0, stride, tiling),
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
