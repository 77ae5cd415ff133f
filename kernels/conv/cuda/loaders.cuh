// Bring a tile's factors from memory: `fetch` into registers, while the last tile is multiplied, and then
// `put` into shared memory. Neighbouring lanes take what lies side by side in a row-major tensor.
#ifndef KILN_CONV_CUDA_LOADERS_CUH
#define KILN_CONV_CUDA_LOADERS_CUH

#include "kernels/conv/cuda/tiles.cuh"
#include "kernels/conv/cuda/views.cuh"

template <typename Shape> DEVICE uint32_t load_element(uint64_t address, kiln_dtype dtype) {
    if (Shape::mode == CONV_MIXED)
        return bits_of_float(load_float(at_address<const char>(address), dtype, 0));
    return *at_address<const typename Shape::stored>(address);
}

template <typename Shape> DEVICE void put_element(uint4 *factor, unsigned row, uint32_t bits) {
    const unsigned depth = threadIdx.x % Shape::DEPTH;
    reinterpret_cast<typename Shape::stored *>(
        &factor[chunk_place(row, depth / Shape::CHUNK)])[depth % Shape::CHUNK] =
        static_cast<typename Shape::stored>(bits);
}

// The left factor's image.
template <typename Shape> struct image_reader {
    kiln_dtype dtype;
    uint32_t height, width;

    __device__ __forceinline__ explicit image_reader(const product_view &view)
        : dtype(view.left_dtype), height(view.height), width(view.width) {
    }

    __device__ __forceinline__ uint32_t at(const term &row, const term &depth, uint32_t outside) const {
        const term place = row + depth;
        return lies_within(place, height, width) ? load_element<Shape>(place.offset, dtype) : outside;
    }
};

DEVICE term row_term(const product_view &view, uint32_t row) {
    if (row >= view.rows.count)
        return {0, OUTSIDE, row == view.rows.count ? OUTSIDE : 0};
    return view.left_origin + view.left_rows.at(view.rows.split(row));
}

// Where rows are pixels: a warp takes one chunk of every row.
template <typename Shape> struct left_by_rows {
    static constexpr unsigned COUNT = Shape::ROWS / WARP, TABLE = CONV_THREADS;
    image_reader<Shape> image;
    term rows[COUNT], *depths;
    uint32_t values[COUNT][Shape::CHUNK] = {};

    __device__ __forceinline__ left_by_rows(const product_view &view, uint32_t first_row, term *table)
        : image(view), depths(table + size_t{warp_index()} * WARP) {
#pragma unroll
        for (unsigned i = 0; i < COUNT; i++)
            rows[i] = row_term(view, first_row + i * WARP + lane_index());
    }

    // The block has passed a barrier since the last call.
    __device__ __forceinline__ void fetch(const term &own_depth) {
        depths[lane_index()] = own_depth;
        __syncwarp();
#pragma unroll
        for (unsigned k = 0; k < Shape::CHUNK; k++) {
            const term depth = depths[warp_index() * Shape::CHUNK + k];
#pragma unroll
            for (unsigned i = 0; i < COUNT; i++)
                values[i][k] = image.at(rows[i], depth, 0);
        }
    }

    __device__ __forceinline__ void put(uint4 *factor) const {
#pragma unroll
        for (unsigned i = 0; i < COUNT; i++) {
            auto word = [&](unsigned index) {
                if constexpr (Shape::CHUNK == 4)
                    return values[i][index];
                else
                    return values[i][2 * index] | values[i][2 * index + 1] << 16;
            };
            factor[chunk_place(i * WARP + lane_index(), warp_index())] =
                make_uint4(word(0), word(1), word(2), word(3));
        }
    }
};

// Where the depth is pixels: a thread takes one depth of several rows.
template <typename Shape> struct left_by_depth {
    static constexpr unsigned STEP = CONV_THREADS / Shape::DEPTH, COUNT = Shape::ROWS / STEP,
                              TABLE = Shape::ROWS;
    image_reader<Shape> image;
    const term *rows;
    uint32_t one, values[COUNT] = {};

    __device__ __forceinline__ left_by_depth(const product_view &view, uint32_t first_row, term *table)
        : image(view), rows(table) {
        one = Shape::mode != CONV_HALVES    ? bits_of_float(1)
              : view.left_dtype == KILN_F16 ? f16_of_float(1)
                                            : bf16_of_float(1);
        if (threadIdx.x < Shape::ROWS)
            table[threadIdx.x] = row_term(view, first_row + threadIdx.x);
        __syncthreads();
    }

    __device__ __forceinline__ void fetch(const term &depth) {
#pragma unroll
        for (unsigned i = 0; i < COUNT; i++) {
            const term row = rows[i * STEP + threadIdx.x / Shape::DEPTH];
            values[i] = image.at(row, depth, row.x == OUTSIDE ? one : 0);
        }
    }

    __device__ __forceinline__ void put(uint4 *factor) const {
#pragma unroll
        for (unsigned i = 0; i < COUNT; i++)
            put_element<Shape>(factor, i * STEP + threadIdx.x / Shape::DEPTH, values[i]);
    }
};

template <typename Shape> struct right_by_depth {
    static constexpr unsigned STEP = CONV_THREADS / Shape::DEPTH, COUNT = Shape::COLUMNS / STEP;
    kiln_dtype dtype;
    uint64_t first, step;
    uint32_t count, values[COUNT] = {};

    __device__ __forceinline__ right_by_depth(const conv_work &work, const product_view &view,
                                              uint32_t first_column)
        : dtype(view.right_dtype), step(STEP * view.right_columns.outer) {
        const uint32_t column = first_column + threadIdx.x / Shape::DEPTH;
        first = view.right_origin.offset + column * view.right_columns.outer;
        count = column < work.columns ? (work.columns - column + STEP - 1) / STEP : 0;
    }

    __device__ __forceinline__ void fetch(const term &depth, bool exists) {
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

    __device__ __forceinline__ void put(uint4 *factor) const {
#pragma unroll
        for (unsigned i = 0; i < COUNT; i++)
            put_element<Shape>(factor, i * STEP + threadIdx.x / Shape::DEPTH, values[i]);
    }
};

// For joined phases, not all of which have every tap.
template <typename Shape> struct right_with_gaps : right_by_depth<Shape> {
    using plain = right_by_depth<Shape>;
    term columns[plain::COUNT];
    uint32_t height, width;

    __device__ __forceinline__ right_with_gaps(const conv_work &work, const product_view &view,
                                               uint32_t first_column)
        : plain(work, view, first_column), height(work.problem.axes[0].taps),
          width(work.problem.axes[1].taps) {
#pragma unroll
        for (unsigned i = 0; i < plain::COUNT; i++)
            columns[i] = view.right_origin +
                         view.right_columns.at(
                             view.columns.split(first_column + i * plain::STEP + threadIdx.x / Shape::DEPTH));
    }

    __device__ __forceinline__ void fetch(const term &depth, bool exists) {
#pragma unroll
        for (unsigned i = 0; i < plain::COUNT; i++) {
            const term tap = columns[i] + depth;
            this->values[i] = exists && i < this->count && lies_within(tap, height, width)
                                  ? load_element<Shape>(tap.offset, this->dtype)
                                  : 0;
        }
    }
};

#endif
