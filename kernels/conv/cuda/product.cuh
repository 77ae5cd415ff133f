// The one kernel of all three passes.
#ifndef KILN_CONV_CUDA_PRODUCT_CUH
#define KILN_CONV_CUDA_PRODUCT_CUH

#include "kernels/conv/cuda/loaders.cuh"

template <typename Shape, typename Store>
DEVICE void for_each_sum(const conv_work &work, const product_view &view, uint32_t first_row,
                         uint32_t first_column, const typename Shape::sums &sums, const float *biases,
                         Store store) {
    const uint32_t rows = view.rows.count + (work.pass == CONV_PASS_DW);
    const uint64_t column_stride = view.result_column,
                   origin = view.result_origin + first_column * column_stride;
#pragma unroll
    for (unsigned i = 0; i < Shape::OWN_ROWS; i++) {
        const uint32_t row = first_row + Shape::row(i);
        if (row >= rows)
            break;
        const uint64_t start = origin + view.result_rows.at(view.rows.split(row)).offset;
#pragma unroll
        for (unsigned j = 0; j < Shape::OWN_COLUMNS; j++)
            if (first_column + Shape::column(j) < work.columns)
                store(static_cast<int64_t>(start + Shape::column(j) * column_stride),
                      sums[i][j] + biases[Shape::column(j)]);
    }
}

template <typename Shape>
DEVICE void store_sums(const conv_work &work, const product_view &view, uint32_t first_row,
                       uint32_t first_column, const typename Shape::sums &sums, const float *biases) {
    void *result = in_global_memory(view.result);
    const kiln_dtype dtype = view.result_dtype;
    if (dtype == KILN_F32)
        for_each_sum<Shape>(work, view, first_row, first_column, sums, biases,
                            [&](int64_t at, float sum) { static_cast<float *>(result)[at] = sum; });
    else if (Shape::mode == CONV_MIXED)
        for_each_sum<Shape>(work, view, first_row, first_column, sums, biases,
                            [&](int64_t at, float sum) { store_double(result, dtype, at, sum); });
    else if (Shape::mode == CONV_HALVES)
        for_each_sum<Shape>(work, view, first_row, first_column, sums, biases, [&](int64_t at, float sum) {
            static_cast<uint16_t *>(result)[at] = dtype == KILN_F16 ? f16_of_float(sum) : bf16_of_float(sum);
        });
}

template <typename Shape, typename Left>
DEVICE void accumulate(const conv_work &work, const product_view &view, uint32_t first_row,
                       uint32_t first_column, typename Shape::sums &sums) {
    __shared__ typename Shape::factors tiles[2];
    __shared__ term table[Left::TABLE];
    Left left(view, first_row, table);
    right_by_depth<Shape> right(view, first_column, work.columns);
    const uint32_t end = view.end_depth;
    const bool brain = view.left_dtype == KILN_BF16;
    unsigned turn = 0;
    for (uint32_t first = view.first_depth; first < end + Shape::DEPTH; first += Shape::DEPTH, turn ^= 1) {
        if (first < end) {
            const uint32_t depth = first + threadIdx.x % Shape::DEPTH;
            const digits index = view.depth.split(LESSER(depth, end - 1));
            const term own = view.left_depth.at(index);
            left.fetch({own.offset, depth < end ? own.y : OUTSIDE, own.x});
            right.fetch(view.right_depth.at(index).offset, depth < end);
        }
        if (first > view.first_depth)
            multiply<Shape>(tiles[turn ^ 1], sums, brain);
        if (first < end) {
            left.put(tiles[turn].left);
            right.put(tiles[turn].right);
        }
        __syncthreads();
    }
}

template <typename Shape, template <typename> class Left>
static __global__ void __launch_bounds__(CONV_THREADS, Shape::ROWS *Shape::COLUMNS > 4096 ? 3 : 4)
    multiply_tiles(conv_work work, uint64_t first_block) {
    __shared__ product_view view;
    __shared__ float biases[Shape::COLUMNS];
    const conv_problem &problem = work.problem;
    block_digits block(first_block);
    const uint32_t first_column = block.take(divide_up(work.columns, Shape::COLUMNS)) * Shape::COLUMNS;
    // Blocks that follow each other read the same pixels, so that the cache has them.
    const uint32_t phase = block.take(work.pass == CONV_PASS_DX ? work.parts : 1);
    const uint32_t first_row = block.take(divide_up(work.rows, Shape::ROWS)) * Shape::ROWS;
    const uint32_t split = block.take(work.pass == CONV_PASS_DW ? work.parts : 1), group = block.rest();
    if (threadIdx.x == 0) {
        if constexpr (std::is_same_v<Left<Shape>, left_by_depth<Shape>>)
            view_dw(view, work, group, split);
        else
            work.pass == CONV_PASS_Y ? view_y(view, problem, group) : view_dx(view, problem, group, phase);
    }
    if (const uint32_t column = first_column + threadIdx.x; threadIdx.x < Shape::COLUMNS)
        biases[threadIdx.x] = problem.has_bias && column < work.columns
                                  ? load_float(problem.bias.data, problem.bias.dtype,
                                               (group * problem.filters + column) * problem.bias.strides[0])
                                  : 0.0F;
    __syncthreads();
    typename Shape::sums sums = {};
    accumulate<Shape, Left<Shape>>(work, view, first_row, first_column, sums);
    store_sums<Shape>(work, view, first_row, first_column, sums, biases);
}

template <template <typename> class Left> static void launch_product(const void *given, gpu_part part) {
    const conv_work &work = *static_cast<const conv_work *>(given);
    void (*kernel)(conv_work, uint64_t) = multiply_tiles<tile_shape<CONV_MIXED, 64, 64>, Left>;
#define CHOOSE(rows, columns)                                                                            \
    if (work.mode != CONV_MIXED && work.tile_rows == (rows) && work.tile_columns == (columns))           \
        kernel = work.mode == CONV_HALVES ? multiply_tiles<tile_shape<CONV_HALVES, rows, columns>, Left> \
                                          : multiply_tiles<tile_shape<CONV_SINGLES, rows, columns>, Left>;
    CONV_TILES(CHOOSE)
#undef CHOOSE
    launch(kernel, part.blocks, CONV_THREADS, part.stream, work, part.first_block);
}

#endif
