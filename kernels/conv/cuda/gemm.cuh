// The GEMM kernel of the implicit, packed and depthwise algorithms, which each bring their own main loop.
#ifndef KILN_CONV_CUDA_GEMM_CUH
#define KILN_CONV_CUDA_GEMM_CUH

#include "kernels/conv/cuda/coords.cuh"
#include "kernels/conv/cuda/tiles.cuh"

// What a block keeps in shared memory about its tile.
template <typename Shape> struct block_view {
    conv_part part;
    uint32_t result_row_count, first_column;
    conv_coord left_rows[Shape::ROWS]; // y is OUTSIDE past the last, and so is x in the row of ones
    uint64_t result_rows[Shape::ROWS];
    typename Shape::real biases[Shape::COLUMNS];
};

DEVICE uint32_t bits_of(float value) {
    return bits_of_float(value);
}

DEVICE uint64_t bits_of(double value) {
    return bits_of_double(value);
}

template <typename Shape> DEVICE typename Shape::bits one_of(kiln_dtype dtype) {
    return Shape::mode != CONV_HALVES ? bits_of(typename Shape::real{1}) : half_of_float(1, dtype);
}

template <typename Shape>
DEVICE void find_tile(block_view<Shape> &tile, const viewed_work &work, uint64_t first_block) {
    const conv_problem &problem = work.problem;
    const conv_view &view = work.view;
    const bool is_dw = work.pass == CONV_PASS_DW;
    block_digits block(first_block);
    const uint32_t first_column = block.take(divide_up(work.columns, Shape::COLUMNS)) * Shape::COLUMNS;
    // Blocks that follow each other read the same pixels, so that the cache has them.
    const uint32_t phase = block.take(is_dw ? 1 : work.parts);
    const uint32_t first_row = block.take(divide_up(work.rows, Shape::ROWS)) * Shape::ROWS;
    const uint32_t phase_or_split = is_dw ? block.take(work.parts) : phase, group = block.rest();
    const conv_part part = part_of(work, group, phase_or_split);
    if (threadIdx.x == 0) {
        tile.part = part;
        tile.first_column = first_column;
        tile.result_row_count = GREATER(part.rows.count + is_dw, first_row) - first_row;
    }
    if (const uint32_t column = first_column + threadIdx.x; threadIdx.x < Shape::COLUMNS)
        tile.biases[threadIdx.x] = problem.has_bias && column < work.columns
                                       ? load_real<typename Shape::real>(
                                             problem.bias.data, problem.bias.dtype,
                                             (group * problem.filters + column) * problem.bias.strides[0])
                                       : 0;
#pragma unroll 1
    for (unsigned i = threadIdx.x; i < Shape::ROWS; i += CONV_THREADS) {
        const uint32_t row = first_row + i;
        const digits index = split(part.rows, row);
        tile.left_rows[i] = row < part.rows.count
                                ? part.left_origin + coord_at(view.left_rows, index)
                                : conv_coord{0, OUTSIDE, row == part.rows.count ? OUTSIDE : 0};
        tile.result_rows[i] = part.result_origin + coord_at(view.result_rows, index).offset;
    }
    __syncthreads();
}

template <typename Shape, typename Store>
DEVICE void for_each_sum(const viewed_work &work, const block_view<Shape> &tile,
                         const typename Shape::sums &sums, Store store) {
    const uint32_t rows = tile.result_row_count, columns = work.columns - tile.first_column;
    uint64_t offsets[Shape::OWN_COLUMNS];
    typename Shape::real biases[Shape::OWN_COLUMNS];
#pragma unroll
    for (unsigned j = 0; j < Shape::OWN_COLUMNS; j++) {
        offsets[j] = (tile.first_column + Shape::column(j)) * work.view.result_column;
        biases[j] = tile.biases[Shape::column(j)];
    }
#pragma unroll
    for (unsigned i = 0; i < Shape::OWN_ROWS; i++) {
        if (Shape::row(i) >= rows)
            break;
        const uint64_t start = tile.result_rows[Shape::row(i)];
#pragma unroll
        for (unsigned j = 0; j < Shape::OWN_COLUMNS; j++)
            store(start + offsets[j], sums[i][j] + biases[j], Shape::column(j) < columns);
    }
}

// In a channels-last result of halves, a thread's neighbouring columns share a word. The benchmark row
// `peer-conv-1x1-f16-own` gains from storing it whole.
template <typename Shape> DEVICE bool stores_pairs(const viewed_work &work, const block_view<Shape> &tile) {
    if (Shape::mode != CONV_HALVES || Shape::COLUMNS <= CONV_DEPTHWISE_COLUMNS || work.pass == CONV_PASS_DW ||
        work.view.result_dtype == KILN_F32)
        return false;
    const strided &result = work.pass == CONV_PASS_Y ? work.problem.y : work.problem.dx;
    return work.view.result_column == sizeof(uint16_t) && tile.part.result_origin % sizeof(uint32_t) == 0 &&
           (work.columns | result.strides[0] | result.strides[2] | result.strides[3]) % 2 == 0;
}

template <typename Shape>
DEVICE void store_sums(const viewed_work &work, const block_view<Shape> &tile,
                       const typename Shape::sums &sums) {
    using Real = typename Shape::real;
    const kiln_dtype dtype = work.view.result_dtype;
    if (stores_pairs(work, tile)) {
        uint32_t pair = 0, filled = 0;
        for_each_sum(work, tile, sums, [&](uint64_t address, Real sum, bool exists) {
            pair = pair >> 16 | uint32_t{half_of_float(static_cast<float>(sum), dtype)} << 16;
            if (++filled % 2 == 0 && exists)
                *at_address<uint32_t>(address - sizeof(uint16_t)) = pair;
        });
        return;
    }
    if (Shape::mode == CONV_HALVES ? dtype == KILN_F32 : !CONV_IS_MIXED(Shape::mode))
        for_each_sum(work, tile, sums, [](uint64_t address, Real sum, bool exists) {
            if (exists)
                *at_address<Real>(address) = sum;
        });
    else
        for_each_sum(work, tile, sums, [&](uint64_t address, Real sum, bool exists) {
            const uint16_t half = half_of_float(static_cast<float>(sum), dtype);
            if (exists && Shape::mode == CONV_HALVES)
                *at_address<uint16_t>(address) = half;
            else if (exists)
                store_double(at_address<char>(address), dtype, 0, sum);
        });
}

template <typename Shape, typename MainLoop>
static __global__ void __launch_bounds__(CONV_THREADS, Shape::RESIDENT_BLOCKS)
    gemm_kernel(viewed_work work, uint64_t first_block) {
    __shared__ block_view<Shape> tile;
    find_tile(tile, work, first_block);
    typename Shape::sums sums = {};
    MainLoop::accumulate(work, tile, sums);
    store_sums(work, tile, sums);
    ask_for_redo_on_nan(work.trigger, sums);
}

template <template <typename> typename MainLoop, typename Shape>
static void launch_shape(const conv_work &work, gpu_part part) {
    launch(gemm_kernel<Shape, MainLoop<Shape>>, part.blocks, CONV_THREADS, part.stream,
           viewed_work{work, conv_view_of(&work)}, part.first_block);
}

template <template <typename> typename MainLoop, unsigned ROWS, unsigned COLUMNS, conv_mode... MODES>
static void launch_if_chosen(const conv_work &work, gpu_part part) {
    if (work.tile_rows == ROWS && work.tile_columns == COLUMNS)
        ((work.mode == MODES ? launch_shape<MainLoop, tile_shape<MODES, ROWS, COLUMNS>>(work, part) : void()),
         ...);
}

#endif
