// A block's two operand tiles in shared memory, and their multiplication.
//
// A row of the left tile, or a column of the right, holds 64 bytes of depth in four chunks, which are
// swizzled by the row to avoid bank conflicts. Within its warp's part of the tile, a thread has the sums of
// every 8th row and of two columns in every 8, which is the layout that tensor cores produce.
#ifndef KILN_CONV_CUDA_TILES_CUH
#define KILN_CONV_CUDA_TILES_CUH

#include "kernels/common/cuda/block.cuh"
#include "kernels/conv/cuda/work.h"

#include <type_traits>

constexpr unsigned CHUNKS = 4;
static_assert(CONV_THREADS == CHUNKS * WARP, "a warp can load each chunk");

DEVICE unsigned swizzle(unsigned row, unsigned chunk) {
    return row * CHUNKS + (chunk ^ (row / 2 % CHUNKS));
}

// The type of the products and sums.
template <conv_mode MODE> using real_of = std::conditional_t<CONV_IS_FLOAT64(MODE), double, float>;

template <conv_mode MODE, unsigned TILE_ROWS, unsigned TILE_COLUMNS> struct tile_shape {
    using real = real_of<MODE>;
    using bits = std::conditional_t<CONV_IS_FLOAT64(MODE), uint64_t, uint32_t>; // an element in registers
    using stored = std::conditional_t<MODE == CONV_HALVES, uint16_t, bits>;
    static constexpr conv_mode mode = MODE;
    static constexpr unsigned ROWS = TILE_ROWS, COLUMNS = TILE_COLUMNS;
    static constexpr unsigned CHUNK = sizeof(uint4) / sizeof(stored), DEPTH = CHUNKS * CHUNK;
    static constexpr unsigned WARPS_ACROSS = COLUMNS < 64 ? 1 : 2, WARP_COLUMNS = COLUMNS / WARPS_ACROSS,
                              WARP_ROWS = ROWS * WARPS_ACROSS / CHUNKS;
    static constexpr unsigned OWN_ROWS = WARP_ROWS / 8, OWN_COLUMNS = WARP_COLUMNS / 4;
    static constexpr unsigned RESIDENT_BLOCKS = ROWS * COLUMNS > 4096 || CONV_IS_FLOAT64(MODE) ? 3 : 4;

    using sums = real[OWN_ROWS][OWN_COLUMNS];

    struct operands {
        uint4 left[ROWS * CHUNKS], right[COLUMNS * CHUNKS];
    };

    DEVICE unsigned warp_row() {
        return warp_index() / WARPS_ACROSS * WARP_ROWS;
    }

    DEVICE unsigned warp_column() {
        return warp_index() % WARPS_ACROSS * WARP_COLUMNS;
    }

    // Without tensor cores, each four lanes take two rows by two columns. Shared memory serves 16-byte loads
    // twice as fast when the lanes ask in pairs.
    DEVICE unsigned row(unsigned own) {
        const unsigned lane = lane_index();
        return warp_row() + own * 8 + (CONV_USES_TENSOR_CORES(MODE) ? lane / 4 : lane / 8 * 2 + lane % 2);
    }

    DEVICE unsigned column(unsigned own) {
        return warp_column() + own / 2 * 8 + lane_index() / (CONV_USES_TENSOR_CORES(MODE) ? 1 : 2) % 4 * 2 +
               own % 2;
    }
};

template <typename Shape>
DEVICE typename Shape::real value_in(const uint4 &chunk, unsigned index, bool is_bf16) {
    const uint32_t words[4] = {chunk.x, chunk.y, chunk.z, chunk.w};
    if constexpr (CONV_IS_FLOAT64(Shape::mode)) {
        const unsigned low = 2 * index;
        return double_of_bits(words[low] | uint64_t{words[low + 1]} << 32);
    } else if constexpr (Shape::mode == CONV_HALVES) {
        const auto half = static_cast<uint16_t>(words[index / 2] >> index % 2 * 16);
        return is_bf16 ? float_of_bf16(half) : float_of_f16(half);
    } else {
        return float_of_bits(words[index]);
    }
}

template <typename Shape>
DEVICE void multiply_plainly(const typename Shape::operands &tile, typename Shape::sums &sums, bool is_bf16) {
#pragma unroll 1
    for (unsigned chunk = 0; chunk < CHUNKS; chunk++) {
        const uint4 *first_left = &tile.left[swizzle(Shape::row(0), chunk)],
                    *first_right = &tile.right[swizzle(Shape::column(0), chunk)];
        uint4 rights[Shape::OWN_COLUMNS];
#pragma unroll
        for (size_t j = 0; j < Shape::OWN_COLUMNS; j++)
            rights[j] = first_right[(j / 2 * 8 + j % 2) * CHUNKS];
#pragma unroll
        for (size_t i = 0; i < Shape::OWN_ROWS; i++) {
            const uint4 left = first_left[i * 8 * CHUNKS];
#pragma unroll
            for (unsigned k = 0; k < Shape::CHUNK; k++)
#pragma unroll
                for (unsigned j = 0; j < Shape::OWN_COLUMNS; j++)
                    sums[i][j] = fma(value_in<Shape>(left, k, is_bf16),
                                     value_in<Shape>(rights[j], k, is_bf16), sums[i][j]);
        }
    }
}

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
#define MULTIPLY_ADD(depth, type)                                              \
    asm("mma.sync.aligned.m16n8" depth ".row.col.f32." type "." type           \
        ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
        : "+f"(upper[0]), "+f"(upper[1]), "+f"(lower[0]), "+f"(lower[1])       \
        : "r"(left.x), "r"(left.y), "r"(left.z), "r"(left.w), "r"(right.x), "r"(right.y))

// A fragment has the same 32 bytes of depth in each type.
template <kiln_dtype DTYPE>
DEVICE void multiply_fragment(float *upper, float *lower, uint4 left, uint2 right) {
    if (DTYPE == KILN_F32)
        MULTIPLY_ADD("k8", "tf32");
    else if (DTYPE == KILN_BF16)
        MULTIPLY_ADD("k16", "bf16");
    else
        MULTIPLY_ADD("k16", "f16");
}

DEVICE uint32_t shared_address(const void *pointer) {
    return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

// Each 8 lanes name the rows of one 8 x 8 matrix.
DEVICE uint4 load_matrices(const uint4 *row) {
    uint4 words;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w)
                 : "r"(shared_address(row))
                 : "memory");
    return words;
}

template <typename Shape, kiln_dtype DTYPE>
DEVICE void multiply_on_tensor_cores(const typename Shape::operands &tile, typename Shape::sums &sums) {
    const unsigned lane = lane_index();
    const uint4 *first_right = &tile.right[swizzle(Shape::warp_column() + lane % 8, lane / 8)];
    uint4 rights[Shape::OWN_COLUMNS / 2];
#pragma unroll
    for (unsigned j = 0; j < Shape::OWN_COLUMNS / 2; j++)
        rights[j] = load_matrices(first_right + j * 8 * CHUNKS);
#pragma unroll
    for (unsigned half = 0; half < 2; half++) {
        const uint4 *first_left = &tile.left[swizzle(Shape::warp_row() + lane % 16, 2 * half + lane / 16)];
#pragma unroll
        for (unsigned i = 0; i < Shape::OWN_ROWS; i += 2) {
            const uint4 left = load_matrices(first_left + i * 8 * CHUNKS);
#pragma unroll
            for (unsigned j = 0; j < Shape::OWN_COLUMNS / 2; j++)
                multiply_fragment<DTYPE>(&sums[i][2 * j], &sums[i + 1][2 * j], left,
                                         half ? uint2{rights[j].z, rights[j].w}
                                              : uint2{rights[j].x, rights[j].y});
        }
    }
}
#endif

template <typename Shape>
DEVICE void multiply(const typename Shape::operands &tile, typename Shape::sums &sums, bool is_bf16) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
    if constexpr (Shape::mode == CONV_TF32)
        multiply_on_tensor_cores<Shape, KILN_F32>(tile, sums);
    else if constexpr (Shape::mode == CONV_HALVES)
        is_bf16 ? multiply_on_tensor_cores<Shape, KILN_BF16>(tile, sums)
                : multiply_on_tensor_cores<Shape, KILN_F16>(tile, sums);
    else
#endif
        multiply_plainly<Shape>(tile, sums, is_bf16);
}

#endif
