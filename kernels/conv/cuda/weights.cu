// The pass of dw and db: a product for each split of the pixels, and then their sum, in a fixed order.
#include "kernels/conv/cuda/product.cuh"

constexpr unsigned SLICES = 8;

static __global__ void __launch_bounds__(SLICES *CONV_SUMS_PER_BLOCK)
    sum_splits(conv_work work, uint64_t first_block) {
    __shared__ double totals[SLICES][CONV_SUMS_PER_BLOCK];
    const conv_problem &problem = work.problem;
    const uint64_t count = uint64_t{problem.groups} * problem.filters * work.rows;
    const uint64_t index = (first_block + blockIdx.x) * CONV_SUMS_PER_BLOCK + lane_index();
    double total = 0;
#pragma unroll 4
    for (uint32_t split = warp_index(); index < count && split < work.parts; split += SLICES)
        total += work.partials[split * count + index];
    totals[warp_index()][lane_index()] = total;
    __syncthreads();
    if (warp_index() > 0 || index >= count)
        return;
    for (unsigned slice = 1; slice < SLICES; slice++)
        total += totals[slice][lane_index()];
    const auto filter = static_cast<int64_t>(index / work.rows);
    const auto row = static_cast<uint32_t>(index % work.rows);
    const digits tap = extent_of(problem.channels, problem.axes[0].taps, problem.axes[1].taps).split(row);
    if (row + 1 == work.rows)
        store_double(problem.db.data, problem.db.dtype, filter * problem.db.strides[0], total);
    else
        store_double(problem.dw.data, problem.dw.dtype,
                     strided_offset(&problem.dw, filter, tap.outer, tap.down) +
                         tap.across * problem.dw.strides[3],
                     total);
}

void conv_launch_by_depth(const void *work, gpu_part part) {
    launch_product<CONV_PASS_DW>(work, part);
}

void conv_launch_sum_splits(const void *work, gpu_part part) {
    launch(sum_splits, part.blocks, SLICES * CONV_SUMS_PER_BLOCK, part.stream,
           *static_cast<const conv_work *>(work), part.first_block);
}
