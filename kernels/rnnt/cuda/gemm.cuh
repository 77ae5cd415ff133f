// A block's tile of a GEMM, in float32 or float64.
#ifndef KILN_RNNT_CUDA_GEMM_CUH
#define KILN_RNNT_CUDA_GEMM_CUH

#include "kernels/common/cuda/block.cuh"
#include "kernels/loss/cuda/work.h"

constexpr unsigned GEMM_SIDE = 16; // threads along each side of a tile
constexpr unsigned GEMM_SHARE = LOSS_GEMM_TILE / GEMM_SIDE;
constexpr unsigned GEMM_DEPTH = 32;
constexpr unsigned GEMM_LOADS = GEMM_DEPTH * LOSS_GEMM_TILE / LOSS_THREADS;
constexpr unsigned GEMM_PITCH = LOSS_GEMM_TILE + GEMM_SHARE; // spreads a column over the banks
static_assert(GEMM_SIDE * GEMM_SIDE == LOSS_THREADS, "a thread for each share");
static_assert(2 * GEMM_DEPTH == LOSS_GEMM_TILE, "the results take the operands' place");

// Where a thread's loads of an operand lie. A warp's loads run along the depth or across it.
struct gemm_loads {
    bool along_depth;

    __device__ __forceinline__ uint32_t index(unsigned load) const {
        return along_depth ? threadIdx.x / GEMM_DEPTH + load * (LOSS_THREADS / GEMM_DEPTH)
                           : threadIdx.x % LOSS_GEMM_TILE;
    }

    __device__ __forceinline__ uint32_t step(unsigned load) const {
        return along_depth ? threadIdx.x % GEMM_DEPTH
                           : threadIdx.x / LOSS_GEMM_TILE + load * (LOSS_THREADS / LOSS_GEMM_TILE);
    }
};

template <typename Real> struct alignas(GEMM_SHARE * sizeof(Real)) gemm_share { Real at[GEMM_SHARE]; };

template <typename Real> struct gemm_memory {
    gemm_share<Real> rows[LOSS_GEMM_TILE][GEMM_PITCH / GEMM_SHARE];

    __device__ __forceinline__ Real &at(unsigned row, unsigned column) {
        return rows[row][column / GEMM_SHARE].at[column % GEMM_SHARE];
    }
};

template <typename Real> struct gemm_sums {
    Real totals[GEMM_SHARE][GEMM_SHARE], recent[GEMM_SHARE][GEMM_SHARE];

    // `recent` keeps what the addition to `totals` has rounded away, so the error does not grow with the
    // depth.
    __device__ __forceinline__ void add_slab(const gemm_memory<Real> &memory) {
#pragma unroll 8
        for (unsigned step = 0; step < GEMM_DEPTH; step++) {
            const gemm_share<Real> left = memory.rows[step][threadIdx.x / GEMM_SIDE],
                                   right = memory.rows[GEMM_DEPTH + step][threadIdx.x % GEMM_SIDE];
#pragma unroll
            for (unsigned i = 0; i < GEMM_SHARE * GEMM_SHARE; i++)
                recent[i / GEMM_SHARE][i % GEMM_SHARE] =
                    fma(left.at[i / GEMM_SHARE], right.at[i % GEMM_SHARE],
                        recent[i / GEMM_SHARE][i % GEMM_SHARE]);
        }
#pragma unroll
        for (unsigned i = 0; i < GEMM_SHARE * GEMM_SHARE; i++) {
            Real &total = totals[i / GEMM_SHARE][i % GEMM_SHARE],
                 &rest = recent[i / GEMM_SHARE][i % GEMM_SHARE];
            const Real sum = total + rest;
            rest -= sum - total;
            total = sum;
        }
    }
};

// The whole block calls it. In the result, at(i, j) is the sum of left(i, k) * right(j, k) over k, for every
// i below `rows`. A warp whose rows all lie past those multiplies nothing.
//
// An operand has `loads`, and gives an entry as `finish(fetch(i, k), i, k)`, which must be 0 past its ends.
// It is fetched a slab ahead, and finished only once it has arrived.
template <typename Real, typename Left, typename Right>
DEVICE gemm_memory<Real> &gemm_tile(uint32_t rows, uint32_t depth, const Left &left, const Right &right) {
    __shared__ gemm_memory<Real> memory;
    gemm_sums<Real> sums = {};
    Real lefts[GEMM_LOADS], rights[GEMM_LOADS];
    auto fetch = [&](const auto &operand, Real *values, uint32_t first) {
#pragma unroll
        for (unsigned load = 0; load < GEMM_LOADS; load++)
            values[load] = operand.fetch(operand.loads.index(load), first + operand.loads.step(load));
    };
    auto store = [&](const auto &operand, const Real *values, uint32_t first, unsigned first_row) {
#pragma unroll
        for (unsigned load = 0; load < GEMM_LOADS; load++) {
            const uint32_t index = operand.loads.index(load), step = operand.loads.step(load);
            memory.at(first_row + step, index) = operand.finish(values[load], index, first + step);
        }
    };
    if (depth > 0) {
        fetch(left, lefts, 0);
        fetch(right, rights, 0);
    }
    for (uint32_t first = 0; first < depth; first += GEMM_DEPTH) {
        store(left, lefts, first, 0);
        store(right, rights, first, GEMM_DEPTH);
        __syncthreads();
        fetch(left, lefts, first + GEMM_DEPTH);
        fetch(right, rights, first + GEMM_DEPTH);
        if (warp_index() * (WARP / GEMM_SIDE) * GEMM_SHARE < rows)
            sums.add_slab(memory);
        __syncthreads();
    }
#pragma unroll
    for (unsigned i = 0; i < GEMM_SHARE * GEMM_SHARE; i++)
        memory.at(threadIdx.x / GEMM_SIDE * GEMM_SHARE + i / GEMM_SHARE,
                  threadIdx.x % GEMM_SIDE * GEMM_SHARE + i % GEMM_SHARE) =
            sums.totals[i / GEMM_SHARE][i % GEMM_SHARE];
    __syncthreads();
    return memory;
}

// A thread's share of a finished tile is GEMM_VISITS entries of one column. A warp's lanes visit one row.
constexpr unsigned GEMM_VISITS = LOSS_GEMM_TILE * LOSS_GEMM_TILE / LOSS_THREADS;

DEVICE uint32_t visited_row(unsigned visit) {
    return threadIdx.x / LOSS_GEMM_TILE + visit * (LOSS_THREADS / LOSS_GEMM_TILE);
}

DEVICE uint32_t visited_column() {
    return threadIdx.x % LOSS_GEMM_TILE;
}

#endif
