// The GEMM of packed operands, for any pass. They are pipelined to shared memory several tiles ahead of the
// multiplication, with cp.async from compute capability 8.0 on. The benchmark row `conv-body-f16` gains from
// it.
#include "kernels/conv/cuda/gemm.cuh"

DEVICE void start_copy(uint4 *to, const char *base, uint32_t offset, bool exists) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
    asm volatile("cp.async.ca.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(shared_address(to)),
                 "l"(base + offset), "r"(exists ? 16 : 0)
                 : "memory");
#else
    *to = exists ? *reinterpret_cast<const uint4 *>(base + offset) : make_uint4(0, 0, 0, 0);
#endif
}

// Ends a batch of copies, and waits for all but so many of the latest batches.
template <unsigned PENDING> DEVICE void await_copies() {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
    asm volatile("cp.async.commit_group;\ncp.async.wait_group %0;" ::"n"(PENDING) : "memory");
#endif
}

// A coordinate whose offset counts from the start of the packed copies.
struct packed_coord {
    uint32_t offset;
    int32_t y, x;
};

// A thread takes one chunk of every 32nd row and column.
template <typename Shape> struct packed_loader {
    static constexpr unsigned STEP = CONV_THREADS / CHUNKS, ROWS = Shape::ROWS / STEP,
                              COLUMNS = (Shape::COLUMNS + STEP - 1) / STEP;
    const conv_view &view;
    const conv_part &part;
    const char *base;
    uint32_t own_rows = 0, place;
    packed_coord rows[ROWS], left_depth = {};
    uint32_t columns[COLUMNS], right_depth = 0;

    __device__ __forceinline__ packed_loader(const viewed_work &work, const block_view<Shape> &block)
        : view(work.view), part(block.part), base(static_cast<const char *>(work.copies)),
          place(swizzle(threadIdx.x / CHUNKS, threadIdx.x % CHUNKS)) {
        const auto start = reinterpret_cast<uintptr_t>(base);
#pragma unroll
        for (unsigned i = 0; i < ROWS; i++) {
            const conv_coord row = block.left_rows[i * STEP + threadIdx.x / CHUNKS];
            rows[i] = {static_cast<uint32_t>(row.offset - start), row.y, row.x};
            own_rows += row.y != OUTSIDE;
        }
#pragma unroll
        for (unsigned i = 0; i < COLUMNS; i++) {
            const uint32_t column = block.first_column + i * STEP + threadIdx.x / CHUNKS;
            columns[i] = static_cast<uint32_t>(part.right_origin - start +
                                               LESSER(column, work.columns - 1) * view.right_column);
        }
    }

    // No copy touches the rows past the last.
    __device__ __forceinline__ void fill_with_ones(typename Shape::operands &tile) const {
        const uint32_t ones = one_of<Shape>(view.left_dtype) * (Shape::mode == CONV_HALVES ? 0x10001 : 1);
        for (unsigned i = own_rows; i < ROWS; i++)
            tile.left[place + i * CONV_THREADS] = make_uint4(ones, ones, ones, ones);
    }

    // Each lane finds the coordinates of one chunk. Together they serve the warp for eight tiles.
    __device__ __forceinline__ void find_depths(uint32_t first) {
        const uint32_t depth = first + lane_index();
        const digits index = split(part.depth, depth);
        const conv_coord left = coord_at(view.left_depth, index);
        left_depth = {static_cast<uint32_t>(left.offset), depth < part.end_depth ? left.y : OUTSIDE, left.x};
        right_depth = static_cast<uint32_t>(coord_at(view.right_depth, index).offset);
    }

    __device__ __forceinline__ void start(typename Shape::operands &tile, uint32_t step) {
        if (step % (WARP / CHUNKS) == 0)
            find_depths(part.first_depth + step * CHUNKS);
        const unsigned lane = step * CHUNKS % WARP + threadIdx.x % CHUNKS;
        const uint32_t left = from_lane(left_depth.offset, lane), right = from_lane(right_depth, lane);
        const int32_t y = from_lane(left_depth.y, lane), x = from_lane(left_depth.x, lane);
#pragma unroll
        for (unsigned i = 0; i < ROWS; i++)
            if (i < own_rows)
                start_copy(&tile.left[place + i * CONV_THREADS], base, rows[i].offset + left,
                           lies_within({0, rows[i].y + y, rows[i].x + x}, view.height, view.width));
#pragma unroll
        for (unsigned i = 0; i < COLUMNS; i++)
            if (Shape::COLUMNS >= STEP || threadIdx.x / CHUNKS < Shape::COLUMNS)
                start_copy(&tile.right[place + i * CONV_THREADS], base, columns[i] + right, y != OUTSIDE);
    }
};

template <typename Shape> struct packed_main_loop {
    DEVICE void accumulate(const viewed_work &work, const block_view<Shape> &block,
                           typename Shape::sums &sums) {
        constexpr unsigned STAGES = Shape::ROWS + Shape::COLUMNS > 160 ? 3 : 4;
        __shared__ typename Shape::operands tiles[STAGES];
        packed_loader<Shape> loader(work, block);
#pragma unroll 1
        for (auto &tile : tiles)
            loader.fill_with_ones(tile);
        const uint32_t steps = (block.part.end_depth - block.part.first_depth + CHUNKS - 1) / CHUNKS;
        const bool is_bf16 = work.view.left_dtype == KILN_BF16;
#pragma unroll 1
        for (uint32_t step = 0, stage = 0; step < steps + STAGES - 1; step++) {
            if (step < steps)
                loader.start(tiles[stage], step);
            stage = stage + 1 < STAGES ? stage + 1 : 0;
            if (step >= STAGES - 1)
                multiply<Shape>(tiles[stage], sums, is_bf16);
            await_copies<STAGES - 2>();
            __syncthreads();
        }
    }
};

void conv_launch_packed(const void *given, gpu_part part) {
    const conv_work &work = *static_cast<const conv_work *>(given);
#define LAUNCH(rows, columns) \
    launch_if_chosen<packed_main_loop, rows, columns, CONV_HALVES, CONV_TF32, CONV_SINGLES>(work, part);
    CONV_PACKED_TILES(LAUNCH)
#undef LAUNCH
}
