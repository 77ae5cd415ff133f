// The implicit GEMM (Chetlur et al., "cuDNN: efficient primitives for deep learning", 2014), which gathers
// each tile's operands straight from the tensors. `fetch` loads them into registers while the last tile is
// multiplied, and `put` moves them to shared memory. Loads from a row-major tensor coalesce.
#ifndef KILN_CONV_CUDA_IMPLICIT_GEMM_CUH
#define KILN_CONV_CUDA_IMPLICIT_GEMM_CUH

#include "kernels/conv/cuda/gemm.cuh"

template <typename Shape> DEVICE typename Shape::bits load_element(uint64_t address, kiln_dtype dtype) {
    if (CONV_IS_MIXED(Shape::mode))
        return bits_of(load_real<typename Shape::real>(at_address<const char>(address), dtype, 0));
    return *at_address<const typename Shape::stored>(address);
}

template <typename Shape> DEVICE void put_element(uint4 *operand, unsigned row, typename Shape::bits bits) {
    const unsigned depth = threadIdx.x % Shape::DEPTH;
    reinterpret_cast<typename Shape::stored *>(
        &operand[swizzle(row, depth / Shape::CHUNK)])[depth % Shape::CHUNK] =
        static_cast<typename Shape::stored>(bits);
}

template <typename Shape>
DEVICE typename Shape::bits load_left(const conv_view &view, const conv_coord &place,
                                      typename Shape::bits outside) {
    return lies_within(place, view.height, view.width) ? load_element<Shape>(place.offset, view.left_dtype)
                                                       : outside;
}

// The left operand of y and dx, whose rows are pixels. A warp takes one chunk of every row.
template <typename Shape> struct left_by_rows {
    static constexpr unsigned COUNT = Shape::ROWS / WARP;
    const conv_view &view;
    conv_coord rows[COUNT];
    typename Shape::bits values[COUNT][Shape::CHUNK] = {};

    __device__ __forceinline__ left_by_rows(const viewed_work &work, const block_view<Shape> &block)
        : view(work.view) {
#pragma unroll
        for (unsigned i = 0; i < COUNT; i++)
            rows[i] = block.left_rows[i * WARP + lane_index()];
    }

    // The block must have passed a barrier since the last call.
    __device__ __forceinline__ void fetch(const conv_coord &own_depth) {
        __shared__ conv_coord all_depths[CHUNKS][WARP];
        conv_coord *depths = all_depths[warp_index()];
        depths[lane_index()] = own_depth;
        __syncwarp();
#pragma unroll
        for (unsigned k = 0; k < Shape::CHUNK; k++) {
            const conv_coord depth = depths[warp_index() * Shape::CHUNK + k];
#pragma unroll
            for (unsigned i = 0; i < COUNT; i++)
                values[i][k] = load_left<Shape>(view, rows[i] + depth, 0);
        }
    }

    __device__ __forceinline__ void put(uint4 *operand) const {
#pragma unroll
        for (unsigned i = 0; i < COUNT; i++) {
            auto word = [&](unsigned index) {
                if constexpr (Shape::CHUNK == 2)
                    return static_cast<uint32_t>(values[i][index / 2] >> index % 2 * 32);
                else if constexpr (Shape::CHUNK == 4)
                    return values[i][index];
                else
                    return values[i][2 * index] | values[i][2 * index + 1] << 16;
            };
            operand[swizzle(i * WARP + lane_index(), warp_index())] =
                make_uint4(word(0), word(1), word(2), word(3));
        }
    }
};

// The left operand of dw, whose depth is pixels. A thread takes one depth of several rows.
template <typename Shape> struct left_by_depth {
    static constexpr unsigned STEP = CONV_THREADS / Shape::DEPTH, COUNT = Shape::ROWS / STEP;
    const conv_view &view;
    const conv_coord *rows;
    typename Shape::bits one, values[COUNT] = {};

    __device__ __forceinline__ left_by_depth(const viewed_work &work, const block_view<Shape> &block)
        : view(work.view), rows(block.left_rows), one(one_of<Shape>(view.left_dtype)) {
    }

    __device__ __forceinline__ void fetch(const conv_coord &depth) {
#pragma unroll
        for (unsigned i = 0; i < COUNT; i++) {
            const conv_coord row = rows[i * STEP + threadIdx.x / Shape::DEPTH];
            values[i] = load_left<Shape>(view, row + depth, row.x == OUTSIDE ? one : 0);
        }
    }

    __device__ __forceinline__ void put(uint4 *operand) const {
#pragma unroll
        for (unsigned i = 0; i < COUNT; i++)
            put_element<Shape>(operand, i * STEP + threadIdx.x / Shape::DEPTH, values[i]);
    }
};

template <typename Shape> struct right_by_depth {
    static constexpr unsigned STEP = CONV_THREADS / Shape::DEPTH, COUNT = Shape::COLUMNS / STEP;
    kiln_dtype dtype;
    uint64_t first, step;
    uint32_t count;
    typename Shape::bits values[COUNT] = {};

    __device__ __forceinline__ right_by_depth(const viewed_work &work, const block_view<Shape> &block)
        : dtype(work.view.right_dtype), step(STEP * work.view.right_column) {
        const uint32_t column = block.first_column + threadIdx.x / Shape::DEPTH;
        first = block.part.right_origin + column * work.view.right_column;
        count = column < work.columns ? (work.columns - column + STEP - 1) / STEP : 0;
    }

    __device__ __forceinline__ void fetch(const conv_coord &depth, bool exists) {
        const uint32_t present = exists ? count : 0;
        uint64_t address = first + depth.offset;
        if (present >= COUNT) {
#pragma unroll
            for (unsigned i = 0; i < COUNT; i++, address += step)
                values[i] = load_element<Shape>(address, dtype);
            return;
        }
#pragma unroll
        for (unsigned i = 0; i < COUNT; i++, address += step)
            values[i] = i < present ? load_element<Shape>(address, dtype) : 0;
    }

    __device__ __forceinline__ void put(uint4 *operand) const {
#pragma unroll
        for (unsigned i = 0; i < COUNT; i++)
            put_element<Shape>(operand, i * STEP + threadIdx.x / Shape::DEPTH, values[i]);
    }
};

template <template <typename> typename Left> struct implicit_gemm {
    template <typename Shape> struct main_loop {
        DEVICE void accumulate(const viewed_work &work, const block_view<Shape> &block,
                               typename Shape::sums &sums) {
            __shared__ typename Shape::operands tiles[2];
            const conv_view &view = work.view;
            const conv_part &part = block.part;
            Left<Shape> left(work, block);
            right_by_depth<Shape> right(work, block);
            const uint32_t end = part.end_depth;
            const bool is_bf16 = view.left_dtype == KILN_BF16;
            unsigned buffer = 0;
            for (uint32_t first = part.first_depth; first < end + Shape::DEPTH;
                 first += Shape::DEPTH, buffer ^= 1) {
                if (first < end) {
                    const uint32_t depth = first + threadIdx.x % Shape::DEPTH;
                    const digits index = split(part.depth, LESSER(depth, end - 1));
                    const conv_coord own = coord_at(view.left_depth, index);
                    left.fetch({own.offset, depth < end ? own.y : OUTSIDE, own.x});
                    right.fetch(coord_at(view.right_depth, index), depth < end);
                }
                if (first > part.first_depth)
                    multiply<Shape>(tiles[buffer ^ 1], sums, is_bf16);
                if (first < end) {
                    left.put(tiles[buffer].left);
                    right.put(tiles[buffer].right);
                }
                __syncthreads();
            }
        }
    };
};

template <template <typename> typename Left>
static void launch_implicit_gemm(const conv_work &work, gpu_part part) {
    launch_if_chosen<implicit_gemm<Left>::template main_loop, 64, 64, CONV_MIXED_SINGLES, CONV_MIXED_DOUBLES>(
        work, part);
#define LAUNCH(rows, columns)                                                                            \
    launch_if_chosen<implicit_gemm<Left>::template main_loop, rows, columns, CONV_HALVES, CONV_SINGLES>( \
        work, part);
    CONV_IMPLICIT_GEMM_TILES(LAUNCH)
#undef LAUNCH
#define LAUNCH(rows, columns) \
    launch_if_chosen<implicit_gemm<Left>::template main_loop, rows, columns, CONV_DOUBLES>(work, part);
    CONV_DOUBLE_TILES(LAUNCH)
#undef LAUNCH
}

#endif
