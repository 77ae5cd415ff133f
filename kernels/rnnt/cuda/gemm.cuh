// What the kernels of the simple loss share: its two factors, and a block's tile of a GEMM.
//
// All of it is in float64, whose exponentials underflow only where the two peaks disagree by hundreds.
#ifndef KILN_RNNT_CUDA_GEMM_CUH
#define KILN_RNNT_CUDA_GEMM_CUH

#include "kernels/rnnt/cuda/nodes.cuh"

constexpr unsigned GEMM_SIDE = 16; // threads along each side of a tile
constexpr unsigned GEMM_SHARE = LOSS_GEMM_TILE / GEMM_SIDE;
constexpr unsigned GEMM_DEPTH = 16;
static_assert(GEMM_SIDE * GEMM_SIDE == LOSS_THREADS, "a thread for each share");

// An item's am or lm.
struct factor {
    const void *data;
    int64_t first, row_stride, class_stride;
    loss_row_sum *sums;
    uint32_t rows; // within the item's lengths
    kiln_dtype dtype;

    __device__ __forceinline__ double value(uint32_t row, uint32_t class_index) const {
        return load_double(data, dtype, first + row * row_stride + class_index * class_stride);
    }

    __device__ __forceinline__ double below_peak(uint32_t row, uint32_t class_index) const {
        const double peak = sums[row].peak;
        return peak > LOG_ZERO ? value(row, class_index) - peak : LOG_ZERO;
    }
};

DEVICE factor factor_of(const loss_work &work, uint32_t item, loss_lengths lengths, bool is_lm) {
    const loss_problem &problem = work.problem;
    const loss_values &values = is_lm ? problem.lm : problem.logits;
    return {values.data,
            item * values.item_stride,
            is_lm ? values.row_stride : values.frame_stride,
            values.class_stride,
            row_of(work.row_sums, item, problem.frames + problem.rows, is_lm ? problem.frames : 0, 1),
            is_lm ? lengths.labels + 1 : lengths.frames,
            problem.dtype};
}

DEVICE uint32_t gemm_row(unsigned share) {
    return share * GEMM_SIDE + threadIdx.x / GEMM_SIDE;
}

DEVICE uint32_t gemm_column(unsigned share) {
    return share * GEMM_SIDE + threadIdx.x % GEMM_SIDE;
}

// The whole block calls it. Each thread gets the sums of left(i, k) * right(k, j) over k for its rows and
// columns, and `use(i, j, sum)` is called with each.
template <typename Left, typename Right, typename Use>
DEVICE void gemm_tile(uint32_t depth, Left left, Right right, Use use) {
    __shared__ double lefts[GEMM_DEPTH][LOSS_GEMM_TILE + 1], rights[GEMM_DEPTH][LOSS_GEMM_TILE + 1];
    double sums[GEMM_SHARE][GEMM_SHARE] = {};
    for (uint32_t first = 0; first < depth; first += GEMM_DEPTH) {
        const uint32_t k = threadIdx.x % GEMM_DEPTH;
#pragma unroll
        for (unsigned share = 0; share < GEMM_SHARE; share++) {
            const uint32_t index = gemm_row(share);
            lefts[k][index] = first + k < depth ? left(index, first + k) : 0.0;
            rights[k][index] = first + k < depth ? right(first + k, index) : 0.0;
        }
        __syncthreads();
#pragma unroll 4
        for (unsigned step = 0; step < GEMM_DEPTH; step++)
#pragma unroll
            for (unsigned i = 0; i < GEMM_SHARE; i++)
#pragma unroll
                for (unsigned j = 0; j < GEMM_SHARE; j++)
                    sums[i][j] = fma(lefts[step][gemm_row(i)], rights[step][gemm_column(j)], sums[i][j]);
        __syncthreads();
    }
    // `use` reads a copy, so that the sums themselves stay in registers and `use` is compiled once.
    double results[GEMM_SHARE * GEMM_SHARE];
#pragma unroll
    for (unsigned i = 0; i < GEMM_SHARE * GEMM_SHARE; i++)
        results[i] = sums[i / GEMM_SHARE][i % GEMM_SHARE];
#pragma unroll 1
    for (unsigned i = 0; i < GEMM_SHARE * GEMM_SHARE; i++)
        use(gemm_row(i / GEMM_SHARE), gemm_column(i % GEMM_SHARE), results[i]);
}

#endif
