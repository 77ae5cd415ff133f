// The one kernel of all the passes. That of y also serves dx, unless its phases are joined.
#ifndef KILN_CONV_CUDA_PRODUCT_CUH
#define KILN_CONV_CUDA_PRODUCT_CUH

#include "kernels/conv/cuda/loaders.cuh"

struct tile_place {
    uint32_t first_row, first_column;
};

template <typename Shape, conv_pass PASS, typename Store>
DEVICE void for_each_sum(const conv_work &work, const product_view &view, tile_place tile,
                         const typename Shape::sums &sums, const float *biases, Store store) {
    constexpr bool JOINED = PASS == CONV_PASS_JOINED_DX;
#pragma unroll
    for (unsigned i = 0; i < Shape::OWN_ROWS; i++) {
        const uint32_t row = tile.first_row + Shape::row(i);
        if (row >= view.rows.count + (PASS == CONV_PASS_DW))
            break;
        const term start = view.result_origin + view.result_rows.at(view.rows.split(row));
#pragma unroll
        for (unsigned j = 0; j < Shape::OWN_COLUMNS; j++) {
            const uint32_t column = tile.first_column + Shape::column(j);
            const term place =
                start + view.result_columns.at(JOINED ? view.columns.split(column) : digits{column, 0, 0});
            if (column < work.columns &&
                (!JOINED || lies_within(place, work.problem.axes[0].input, work.problem.axes[1].input)))
                store(place.offset, sums[i][j] + biases[Shape::column(j)]);
        }
    }
}

template <typename Shape, conv_pass PASS>
DEVICE void store_sums(const conv_work &work, const product_view &view, tile_place tile,
                       const typename Shape::sums &sums, const float *biases) {
    const kiln_dtype dtype = view.result_dtype;
    for_each_sum<Shape, PASS>(work, view, tile, sums, biases, [&](uint64_t address, float sum) {
        if (PASS == CONV_PASS_DW || Shape::mode == CONV_SINGLES)
            *at_address<float>(address) = sum;
        else if (Shape::mode == CONV_HALVES)
            *at_address<uint16_t>(address) = dtype == KILN_F16 ? f16_of_float(sum) : bf16_of_float(sum);
        else
            store_double(at_address<char>(address), dtype, 0, sum);
    });
}

template <typename Shape, conv_pass PASS>
DEVICE void accumulate(const conv_work &work, const product_view &view, tile_place tile,
                       typename Shape::sums &sums) {
    using Left = std::conditional_t<PASS == CONV_PASS_DW, left_by_depth<Shape>, left_by_rows<Shape>>;
    using Right =
        std::conditional_t<PASS == CONV_PASS_JOINED_DX, right_with_gaps<Shape>, right_by_depth<Shape>>;
    __shared__ typename Shape::factors tiles[2];
    __shared__ term table[Left::TABLE];
    Left left(view, tile.first_row, table);
    Right right(work, view, tile.first_column);
    const uint32_t end = view.end_depth;
    const bool brain = view.left_dtype == KILN_BF16;
    unsigned turn = 0;
    for (uint32_t first = view.first_depth; first < end + Shape::DEPTH; first += Shape::DEPTH, turn ^= 1) {
        if (first < end) {
            const uint32_t depth = first + threadIdx.x % Shape::DEPTH;
            const digits index = view.depth.split(LESSER(depth, end - 1));
            const term own = view.left_depth.at(index);
            left.fetch({own.offset, depth < end ? own.y : OUTSIDE, own.x});
            right.fetch(view.right_depth.at(index), depth < end);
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

template <typename Shape, conv_pass PASS>
static __global__ void __launch_bounds__(CONV_THREADS, Shape::ROWS *Shape::COLUMNS > 4096 ? 3 : 4)
    multiply_tiles(conv_work work, uint64_t first_block) {
    __shared__ product_view view;
    __shared__ float biases[Shape::COLUMNS];
    const conv_problem &problem = work.problem;
    block_digits block(first_block);
    tile_place tile;
    tile.first_column = block.take(divide_up(work.columns, Shape::COLUMNS)) * Shape::COLUMNS;
    // Blocks that follow each other read the same pixels, so that the cache has them.
    const uint32_t phase = block.take(PASS == CONV_PASS_DW ? 1 : work.parts);
    tile.first_row = block.take(divide_up(work.rows, Shape::ROWS)) * Shape::ROWS;
    const uint32_t part = PASS == CONV_PASS_DW ? block.take(work.parts) : phase, group = block.rest();
    if (threadIdx.x == 0)
        fill_view<PASS>(view, work, group, part);
    if (const uint32_t column = tile.first_column + threadIdx.x; threadIdx.x < Shape::COLUMNS)
        biases[threadIdx.x] = problem.has_bias && column < work.columns
                                  ? load_float(problem.bias.data, problem.bias.dtype,
                                               (group * problem.filters + column) * problem.bias.strides[0])
                                  : 0.0F;
    __syncthreads();
    typename Shape::sums sums = {};
    accumulate<Shape, PASS>(work, view, tile, sums);
    store_sums<Shape, PASS>(work, view, tile, sums, biases);
}

// For halves and singles.
template <conv_pass PASS, unsigned ROWS, unsigned COLUMNS>
static void launch_tile(const conv_work &work, gpu_part part) {
    launch(work.mode == CONV_HALVES ? multiply_tiles<tile_shape<CONV_HALVES, ROWS, COLUMNS>, PASS>
                                    : multiply_tiles<tile_shape<CONV_SINGLES, ROWS, COLUMNS>, PASS>,
           part.blocks, CONV_THREADS, part.stream, work, part.first_block);
}

template <conv_pass PASS> static void launch_product(const void *given, gpu_part part) {
    const conv_work &work = *static_cast<const conv_work *>(given);
    if (work.mode == CONV_MIXED) {
        launch(multiply_tiles<tile_shape<CONV_MIXED, 64, 64>, PASS>, part.blocks, CONV_THREADS, part.stream,
               work, part.first_block);
        return;
    }
#define LAUNCH_IF_CHOSEN(rows, columns)                             \
    if (work.tile_rows == (rows) && work.tile_columns == (columns)) \
        launch_tile<PASS, rows, columns>(work, part);
    CONV_TILES(LAUNCH_IF_CHOSEN)
#undef LAUNCH_IF_CHOSEN
}

#endif
