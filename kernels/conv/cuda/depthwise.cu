// The passes of groups with too few columns for tiles, as in a depthwise layer. A thread takes pixels, and
// multiplies each value as it loads it. The benchmark row `conv-blur-f32` gains from it.
#include "kernels/conv/cuda/gemm.cuh"

template <typename Stored> DEVICE Stored load_if(uint64_t address, bool exists) {
    return exists ? *at_address<const Stored>(address) : Stored{};
}

template <conv_mode MODE, unsigned TILE_ROWS, unsigned TILE_COLUMNS, unsigned THREAD_ROWS>
struct depthwise_shape {
    using real = real_of<MODE>;
    using stored = std::conditional_t<MODE == CONV_HALVES, uint16_t, real>;
    static constexpr conv_mode mode = MODE;
    static constexpr unsigned ROWS = TILE_ROWS, COLUMNS = TILE_COLUMNS, OWN_ROWS = THREAD_ROWS,
                              OWN_COLUMNS = COLUMNS,
                              RESIDENT_BLOCKS = (COLUMNS > 1 && ROWS < CONV_THREADS ? 4 : 6) -
                                                (MODE == CONV_DOUBLES ? 1 : 0);

    using sums = real[OWN_ROWS][OWN_COLUMNS];

    DEVICE unsigned row(unsigned own) {
        return ROWS >= CONV_THREADS || threadIdx.x < ROWS ? own * CONV_THREADS + threadIdx.x : UINT32_MAX;
    }

    DEVICE unsigned column(unsigned own) {
        return own;
    }
};

// Loads the right operand at one depth, for each of the tile's columns.
template <typename Shape>
DEVICE void load_right(typename Shape::real (&values)[Shape::COLUMNS], const viewed_work &work,
                       const conv_part &part, digits depth) {
    const conv_view &view = work.view;
    const uint64_t first = part.right_origin + coord_at(view.right_depth, depth).offset;
#pragma unroll
    for (unsigned j = 0; j < Shape::COLUMNS; j++)
        values[j] = widen(load_if<typename Shape::stored>(first + j * view.right_column, j < work.columns),
                          view.right_dtype);
}

template <typename Shape>
DEVICE typename Shape::real load_left(const conv_view &view, const conv_coord &place) {
    return widen(load_if<typename Shape::stored>(place.offset, lies_within(place, view.height, view.width)),
                 view.left_dtype);
}

// The main loop of y and dx. The whole right operand lies in shared memory.
template <typename Shape> struct pixels_as_rows {
    using real = typename Shape::real;

    DEVICE void accumulate(const viewed_work &work, const block_view<Shape> &block,
                           typename Shape::sums &sums) {
        __shared__ conv_coord depths[CONV_MAX_DEPTHWISE_TAPS];
        __shared__ real weights[CONV_MAX_DEPTHWISE_TAPS][Shape::COLUMNS];
        const conv_part &part = block.part;
        if (threadIdx.x < part.end_depth) {
            const digits index = split(part.depth, threadIdx.x);
            depths[threadIdx.x] = coord_at(work.view.left_depth, index);
            load_right<Shape>(weights[threadIdx.x], work, part, index);
        }
        __syncthreads();
#pragma unroll 3
        for (uint32_t depth = 0; depth < part.end_depth; depth++)
#pragma unroll
            for (unsigned i = 0; i < Shape::OWN_ROWS; i++) {
                const real value =
                    load_left<Shape>(work.view, block.left_rows[Shape::row(i)] + depths[depth]);
#pragma unroll
                for (unsigned j = 0; j < Shape::COLUMNS; j++)
                    sums[i][j] = fma(value, weights[depth][j], sums[i][j]);
            }
    }
};

// The main loop of dw. Each thread has a part of every sum, and the parts are added in a fixed order.
template <typename Shape> struct pixels_as_depth {
    using real = typename Shape::real;

    DEVICE void accumulate(const viewed_work &work, const block_view<Shape> &block,
                           typename Shape::sums &sums) {
        __shared__ real of_warps[CONV_THREADS / WARP][Shape::ROWS][Shape::COLUMNS];
        const conv_part &part = block.part;
        real parts[Shape::ROWS][Shape::COLUMNS] = {};
#pragma unroll 1
        for (uint32_t depth = part.first_depth + threadIdx.x; depth < part.end_depth; depth += CONV_THREADS) {
            const digits index = split(part.depth, depth);
            const conv_coord pixel = coord_at(work.view.left_depth, index);
            real gradients[Shape::COLUMNS];
            load_right<Shape>(gradients, work, part, index);
#pragma unroll
            for (unsigned i = 0; i < Shape::ROWS; i++) {
                const conv_coord row = block.left_rows[i];
                const real found = load_left<Shape>(work.view, row + pixel),
                           value = row.x == OUTSIDE ? 1 : found;
#pragma unroll
                for (unsigned j = 0; j < Shape::COLUMNS; j++)
                    parts[i][j] = fma(value, gradients[j], parts[i][j]);
            }
        }
#pragma unroll
        for (unsigned i = 0; i < Shape::ROWS * Shape::COLUMNS; i++)
            if (const real sum = warp_sum(parts[i / Shape::COLUMNS][i % Shape::COLUMNS]); lane_index() == 0)
                of_warps[warp_index()][i / Shape::COLUMNS][i % Shape::COLUMNS] = sum;
        __syncthreads();
        for (const auto &of_warp : of_warps)
            for (unsigned j = 0; j < Shape::COLUMNS; j++)
                sums[0][j] += of_warp[threadIdx.x % Shape::ROWS][j];
    }
};

template <conv_mode MODE, unsigned COLUMNS>
static void launch_depthwise(const conv_work &work, gpu_part part) {
    if (work.pass == CONV_PASS_DW)
        launch_shape<pixels_as_depth, depthwise_shape<MODE, CONV_DEPTHWISE_TAP_ROWS, COLUMNS, 1>>(work, part);
    else
        launch_shape<pixels_as_rows, depthwise_shape<MODE, CONV_DEPTHWISE_PIXEL_ROWS, COLUMNS,
                                                     CONV_DEPTHWISE_PIXEL_ROWS / CONV_THREADS>>(work, part);
}

template <conv_mode MODE> static void launch_in_mode(const conv_work &work, gpu_part part) {
    (work.columns == 1 ? launch_depthwise<MODE, 1> : launch_depthwise<MODE, CONV_DEPTHWISE_COLUMNS>)(work,
                                                                                                     part);
}

void conv_launch_depthwise(const void *given, gpu_part part) {
    const conv_work &work = *static_cast<const conv_work *>(given);
    (work.mode == CONV_HALVES    ? launch_in_mode<CONV_HALVES>
     : work.mode == CONV_SINGLES ? launch_in_mode<CONV_SINGLES>
                                 : launch_in_mode<CONV_DOUBLES>)(work, part);
}
