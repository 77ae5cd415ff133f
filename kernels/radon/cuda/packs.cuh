// Loads, sums and stores packs. A pack is 16 bytes that hold the same pixel or bin of several images.
#ifndef KILN_RADON_CUDA_PACKS_CUH
#define KILN_RADON_CUDA_PACKS_CUH

#include "kernels/radon/cuda/real_work.cuh"

namespace REAL_NAMESPACE {

constexpr unsigned REALS_PER_PACK = RADON_PACK_BYTES / sizeof(real);

// A GPU's conversion saturates, so only the emulator has to clamp.
DEVICE int32_t floor_to_integer(real value) {
#if defined(__CUDA_ARCH__) && defined(RADON_FLOAT64)
    return __double2int_rd(value);
#elif defined(__CUDA_ARCH__)
    return __float2int_rd(value);
#else
    return static_cast<int32_t>(real_floor(real_min(real_max(value, -1e9F), 1e9F)));
#endif
}

DEVICE real real_in(const uint32_t (&words)[4], size_t index) {
    real value;
    memcpy(&value, &words[index * REAL_WORDS], sizeof value);
    return value;
}

DEVICE void put_real(uint32_t (&words)[4], size_t index, real value) {
    memcpy(&words[index * REAL_WORDS], &value, sizeof value);
}

// Images past the last hold zeros.
DEVICE uint4 gather_pack(const real_work &work, const strided &tensor, uint32_t pack, uint32_t row,
                         uint32_t column) {
    uint32_t words[4] = {};
    const bool halves = HAS_HALVES && work.halves;
    const uint32_t first = pack * (halves ? 8 : REALS_PER_PACK);
    auto offset = [&](uint32_t image) { return strided_offset(&tensor, first + image, row, column); };
#pragma unroll
    for (unsigned image = 0; image < 8; image++) {
        if (first + image >= work.problem.images)
            break;
        if (halves)
            words[image / 2] |= uint32_t{static_cast<const uint16_t *>(tensor.data)[offset(image)]}
                                << image % 2 * 16;
        else if (image < REALS_PER_PACK)
            put_real(words, image, load_real(tensor.data, tensor.dtype, offset(image)));
    }
    return make_uint4(words[0], words[1], words[2], words[3]);
}

// A thread's sums, one for each of its images.
template <bool HALVES, unsigned PACKS> struct pack_sums {
    static constexpr unsigned PER_PACK = HALVES ? 8 : REALS_PER_PACK;
    real at[PACKS * PER_PACK] = {};

    struct values {
        real at[PACKS * PER_PACK];
    };

    DEVICE values load(const uint4 *first, uint64_t pack_stride) {
        values found;
#pragma unroll
        for (unsigned pack = 0; pack < PACKS; pack++) {
            const uint4 bits = first[pack * pack_stride];
            const uint32_t words[4] = {bits.x, bits.y, bits.z, bits.w};
#pragma unroll
            for (unsigned i = 0; i < PER_PACK; i++)
                found.at[pack * PER_PACK + i] =
                    HALVES ? float_of_f16(static_cast<uint16_t>(words[i / 2] >> i % 2 * 16))
                           : real_in(words, i % REALS_PER_PACK);
        }
        return found;
    }

    template <bool SKIPS_ZEROS = false>
    __device__ __forceinline__ void add(const values &found, real weight) {
        if (SKIPS_ZEROS && weight == 0)
            return;
#pragma unroll
        for (unsigned i = 0; i < PACKS * PER_PACK; i++)
            at[i] = real_fma(weight, found.at[i], at[i]);
    }

    __device__ __forceinline__ void store(const real_work &work, const strided &result, uint32_t first_pack,
                                          uint32_t row, uint32_t column, real factor) const {
#pragma unroll
        for (unsigned i = 0; i < PACKS * PER_PACK; i++) {
            const uint32_t image = first_pack * PER_PACK + i;
            if (image < work.problem.images &&
                !radon_store(&result, strided_offset(&result, image, row, column), factor * at[i]))
                work.status->overflowed = true;
        }
    }
};

using one_pack_sums = pack_sums<false, 1>;

DEVICE uint4 pack_of(const one_pack_sums &sums) {
    uint32_t words[4];
#pragma unroll
    for (unsigned i = 0; i < REALS_PER_PACK; i++)
        put_real(words, i, sums.at[i]);
    return make_uint4(words[0], words[1], words[2], words[3]);
}

// An inf or NaN times a weight of 0 gives NaN. The kernels test no weight at first, and a thread that ends
// with a NaN starts again and skips the zeros. Returns whether it has to.
template <typename Sums, unsigned COUNT> DEVICE bool clear_if_nan(Sums (&sums)[COUNT]) {
    bool found = false;
#pragma unroll
    for (const Sums &one : sums)
#pragma unroll
        for (const real sum : one.at)
            found |= isnan(sum);
    if (!found)
        return false;
#pragma unroll
    for (Sums &one : sums)
        one = Sums();
    return true;
}

// The sums are shifted through sums[0], since registers cannot be indexed and unrolled stores are much code.
template <typename Sums, unsigned COUNT, typename Store>
DEVICE void store_each(Sums (&sums)[COUNT], Store store) {
#pragma unroll 1
    for (unsigned index = 0; index < COUNT; index++) {
        store(sums[0], index);
#pragma unroll
        for (unsigned next = 1; next < COUNT; next++)
            sums[next - 1] = sums[next];
    }
}

} // namespace REAL_NAMESPACE

#endif
