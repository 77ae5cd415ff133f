// The element types of logits, and loads and stores of several at once. The benchmark row
// `loss-rnnt-words-f16` gains from it.
#ifndef KILN_LOSS_CUDA_PACKS_CUH
#define KILN_LOSS_CUDA_PACKS_CUH

#include "kernels/common/casts.h"
#include "kernels/common/cuda/block.cuh"
#include "kernels/common/log_sum.h"

#include <float.h>
#include <type_traits>

// `stored` is as in memory, and `real` as in arithmetic. What is less than `vanishing` is stored as 0.
struct f16_element {
    using stored = uint16_t;
    using real = float;
    static constexpr stored minus_infinity = 0xfc00;
    static constexpr real lowest = -FLT_MAX, vanishing = 0x1p-25F;
    DEVICE real widen(stored value) {
        return float_of_f16(value);
    }
    DEVICE stored narrow(real value) {
        return f16_of_float(value);
    }
};

struct bf16_element {
    using stored = uint16_t;
    using real = float;
    static constexpr stored minus_infinity = 0xff80;
    static constexpr real lowest = -FLT_MAX, vanishing = FLT_MIN;
    DEVICE real widen(stored value) {
        return float_of_bf16(value);
    }
    DEVICE stored narrow(real value) {
        return bf16_of_float(value);
    }
};

template <typename Real> struct wide_element {
    using stored = Real;
    using real = Real;
    static constexpr stored minus_infinity = -INFINITY;
    static constexpr real lowest = static_cast<Real>(sizeof(Real) == sizeof(float) ? -FLT_MAX : -DBL_MAX);
    static constexpr real vanishing = static_cast<Real>(sizeof(Real) == sizeof(float) ? FLT_MIN : DBL_MIN);
    DEVICE real widen(stored value) {
        return value;
    }
    DEVICE stored narrow(real value) {
        return value;
    }
};

// The blocks that a multiprocessor should hold, to keep enough loads in flight.
template <typename Element>
constexpr int ROW_BLOCKS = sizeof(typename Element::real) == sizeof(float) ? 4 : 2;

template <typename Action> static void with_element(kiln_dtype dtype, Action action) {
    if (dtype == KILN_F16)
        action(f16_element());
    else if (dtype == KILN_BF16)
        action(bf16_element());
    else if (dtype == KILN_F32)
        action(wide_element<float>());
    else
        action(wide_element<double>());
}

DEVICE float exp_of(float x) {
    return quick_exp(x);
}

DEVICE double exp_of(double x) {
    return exp(x);
}

template <typename Element, unsigned WIDTH> struct alignas(WIDTH * sizeof(typename Element::stored)) pack {
    typename Element::stored at[WIDTH];
};

template <typename Pack>
using bits_of_pack = std::conditional_t<
    sizeof(Pack) == 16, uint4,
    std::conditional_t<sizeof(Pack) == 8, uint2, std::conditional_t<sizeof(Pack) == 4, uint32_t, uint16_t>>>;

// A streaming store, which leaves the cache to the logits that are about to be read again.
template <typename Pack> DEVICE void store_and_forget(void *to, Pack values) {
    bits_of_pack<Pack> bits;
    memcpy(&bits, &values, sizeof bits);
    __stcs(static_cast<bits_of_pack<Pack> *>(to), bits);
}

// The stride applies only to packs of one value; wider packs are contiguous.
template <unsigned WIDTH, typename Stored>
DEVICE Stored *address_of_pack(Stored *row, uint32_t column, int64_t stride) {
    return in_global_memory(row) + (WIDTH == 1 ? column * stride : column);
}

// The whole packs of a row that need not be aligned, from column `first` up to `end`. The values outside them
// are its edges. The benchmark row `peer-rnnt-1025-f16` gains from them.
template <unsigned WIDTH> struct row_body {
    uint32_t first, end;

    template <typename Stored>
    __device__ __forceinline__ row_body(const Stored *row, uint32_t classes)
        : first(static_cast<uint32_t>(-reinterpret_cast<uintptr_t>(row) / sizeof(Stored) % WIDTH)),
          end(first + (classes - first) / WIDTH * WIDTH) {
    }

    // Numbers from 0 to 2 * WIDTH - 1 give each column of the edges once, and otherwise one past the row.
    __device__ __forceinline__ uint32_t edge(uint32_t number) const {
        return number < first ? number : end + number - first;
    }
};

template <typename Element, typename Action> DEVICE void with_width(uint32_t width, Action action) {
    constexpr unsigned widest = 16 / sizeof(typename Element::stored);
    if (width == 1)
        action(std::integral_constant<unsigned, 1>());
    else if (width == widest)
        action(std::integral_constant<unsigned, widest>());
    else if constexpr (widest > 2) {
        if constexpr (widest == 8)
            if (width == 4)
                return action(std::integral_constant<unsigned, 4>());
        action(std::integral_constant<unsigned, 2>());
    }
}

#endif
