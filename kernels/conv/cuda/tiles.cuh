// A block's two factors in shared memory, and their product.
//
// A row, or a column of the right factor, holds 64 bytes of depth in four chunks, which swap places by the
// row so that neither writers nor readers meet in a bank. The sums lie in the threads as tensor cores leave
// them, whether or not those are used: a thread has rows g and g + 8 of every 16, and columns 2t and 2t + 1
// of every 8.
#ifndef KILN_CONV_CUDA_TILES_CUH
#define KILN_CONV_CUDA_TILES_CUH

#include "kernels/common/cuda/block.cuh"
#include "kernels/conv/cuda/work.h"

#include <type_traits>

constexpr unsigned CHUNKS = 4;
static_assert(CONV_THREADS == CHUNKS * WARP, "a warp can load each chunk");

DEVICE unsigned chunk_place(unsigned row, unsigned chunk) {
    return row * CHUNKS + (chunk ^ (row / 2 % CHUNKS));
}

template <conv_mode MODE, unsigned TILE_ROWS, unsigned TILE_COLUMNS> struct tile_shape {
    using stored = std::conditional_t<MODE == CONV_HALVES, uint16_t, uint32_t>;
    static constexpr conv_mode mode = MODE;
    static constexpr unsigned ROWS = TILE_ROWS, COLUMNS = TILE_COLUMNS;
    static constexpr unsigned CHUNK = sizeof(uint4) / sizeof(stored), DEPTH = CHUNKS * CHUNK;
    static constexpr unsigned WARP_ROWS = ROWS / CHUNKS, OWN_ROWS = WARP_ROWS / 8, OWN_COLUMNS = COLUMNS / 4;

    using sums = float[OWN_ROWS][OWN_COLUMNS];

    struct factors {
        uint4 left[ROWS * CHUNKS], right[COLUMNS * CHUNKS];
    };

    DEVICE unsigned row(unsigned own) {
        return warp_index() * WARP_ROWS + own * 8 + lane_index() / 4;
    }

    DEVICE unsigned column(unsigned own) {
        return own / 2 * 8 + lane_index() % 4 * 2 + own % 2;
    }
};

template <typename Shape> DEVICE float value_in(const uint4 &chunk, unsigned index, bool brain) {
    const uint32_t words[4] = {chunk.x, chunk.y, chunk.z, chunk.w};
    if (Shape::mode != CONV_HALVES)
        return float_of_bits(words[index % 4]);
    const auto half = static_cast<uint16_t>(words[index / 2] >> index % 2 * 16);
    return brain ? float_of_bf16(half) : float_of_f16(half);
}

template <typename Shape>
DEVICE void multiply_plainly(const typename Shape::factors &tile, typename Shape::sums &sums, bool brain) {
#pragma unroll 1
    for (unsigned chunk = 0; chunk < CHUNKS; chunk++) {
        uint4 lefts[Shape::OWN_ROWS];
#pragma unroll
        for (unsigned i = 0; i < Shape::OWN_ROWS; i++)
            lefts[i] = tile.left[chunk_place(Shape::row(i), chunk)];
#pragma unroll
        for (unsigned j = 0; j < Shape::OWN_COLUMNS; j++) {
            const uint4 right = tile.right[chunk_place(Shape::column(j), chunk)];
#pragma unroll
            for (unsigned k = 0; k < Shape::CHUNK; k++)
#pragma unroll
                for (unsigned i = 0; i < Shape::OWN_ROWS; i++)
                    sums[i][j] = fmaf(value_in<Shape>(lefts[i], k, brain), value_in<Shape>(right, k, brain),
                                      sums[i][j]);
        }
    }
}

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
#define MULTIPLY_ADD(type)                                                     \
    asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                 \
        ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
        : "+f"(upper[0]), "+f"(upper[1]), "+f"(lower[0]), "+f"(lower[1])       \
        : "r"(left.x), "r"(left.y), "r"(left.z), "r"(left.w), "r"(right.x), "r"(right.y))

template <bool BRAIN> DEVICE void multiply_fragment(float *upper, float *lower, uint4 left, uint2 right) {
    if (BRAIN)
        MULTIPLY_ADD("bf16");
    else
        MULTIPLY_ADD("f16");
}

// A sum does not care for the order of the depth, so each thread simply takes one chunk of both factors.
template <typename Shape, bool BRAIN>
DEVICE void multiply_on_tensor_cores(const typename Shape::factors &tile, typename Shape::sums &sums) {
    const unsigned chunk = lane_index() % CHUNKS;
    uint4 lefts[Shape::OWN_ROWS];
#pragma unroll
    for (unsigned i = 0; i < Shape::OWN_ROWS; i++)
        lefts[i] = tile.left[chunk_place(Shape::row(i), chunk)];
#pragma unroll
    for (unsigned j = 0; j < Shape::OWN_COLUMNS; j += 2) {
        const uint4 right = tile.right[chunk_place(j * 4 + lane_index() / 4, chunk)];
#pragma unroll
        for (unsigned i = 0; i < Shape::OWN_ROWS; i += 2) {
            const uint4 upper = lefts[i], lower = lefts[i + 1];
            multiply_fragment<BRAIN>(&sums[i][j], &sums[i + 1][j], {upper.x, lower.x, upper.y, lower.y},
                                     {right.x, right.y});
            multiply_fragment<BRAIN>(&sums[i][j], &sums[i + 1][j], {upper.z, lower.z, upper.w, lower.w},
                                     {right.z, right.w});
        }
    }
}
#endif

template <typename Shape>
DEVICE void multiply(const typename Shape::factors &tile, typename Shape::sums &sums, bool brain) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
    if constexpr (Shape::mode == CONV_HALVES)
        brain ? multiply_on_tensor_cores<Shape, true>(tile, sums)
              : multiply_on_tensor_cores<Shape, false>(tile, sums);
    else
#endif
        multiply_plainly<Shape>(tile, sums, brain);
}

#endif
