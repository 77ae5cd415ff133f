// The pass of dw and db (wgrad), by split-K: a GEMM for each split of the pixels, then a sum in fixed order.
#include "kernels/conv/cuda/implicit_gemm.cuh"

// A thread starts this many loads before it waits for the first.
constexpr unsigned AT_ONCE = 8;

template <typename Real>
static __global__ void __launch_bounds__(CONV_SIMPLE_THREADS)
    sum_splits(conv_work work, uint64_t first_block) {
    __shared__ double totals[CONV_SIMPLE_THREADS];
    const conv_problem &problem = work.problem;
    const uint32_t slices = conv_threads_per_sum(&work), sums = CONV_SIMPLE_THREADS / slices;
    const uint64_t count = uint64_t{problem.groups} * problem.filters * work.rows;
    const uint64_t index = (first_block + blockIdx.x) * sums + threadIdx.x % sums;
    double total = 0;
#pragma unroll 1
    for (uint32_t first = threadIdx.x / sums; index < count && first < work.parts;
         first += AT_ONCE * slices) {
        Real found[AT_ONCE];
#pragma unroll
        for (uint32_t i = 0, part = first; i < AT_ONCE; i++, part += slices)
            found[i] = part < work.parts ? static_cast<const Real *>(work.partials)[part * count + index] : 0;
#pragma unroll
        for (const Real partial : found)
            total += partial;
    }
    totals[threadIdx.x] = total;
    __syncthreads();
    if (threadIdx.x >= sums || index >= count)
        return;
    for (unsigned slice = 1; slice < slices; slice++)
        total += totals[slice * sums + threadIdx.x];
    const auto filter = static_cast<int64_t>(index / work.rows);
    const auto row = static_cast<uint32_t>(index % work.rows);
    const digits tap =
        split(conv_extent_of(problem.channels, problem.axes[0].taps, problem.axes[1].taps), row);
    if (row + 1 == work.rows && problem.wants_db)
        store_double(problem.db.data, problem.db.dtype, filter * problem.db.strides[0], total);
    if (row + 1 < work.rows)
        store_double(problem.dw.data, problem.dw.dtype,
                     strided_offset(&problem.dw, filter, tap.outer, tap.down) +
                         tap.across * problem.dw.strides[3],
                     total);
}

void conv_launch_wgrad(const void *work, gpu_part part) {
    launch_implicit_gemm<left_by_depth>(*static_cast<const conv_work *>(work), part);
}

void conv_launch_sum_splits(const void *given, gpu_part part) {
    const conv_work &work = *static_cast<const conv_work *>(given);
    launch(work.problem.in_float64 ? sum_splits<double> : sum_splits<float>, part.blocks, CONV_SIMPLE_THREADS,
           part.stream, work, part.first_block);
}
