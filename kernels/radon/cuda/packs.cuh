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

struct floored {
    real value;
    int32_t integer;
};

// Past 2^22 either way, it gives some integer that is no nearer to 0. A GPU adds eight times as fast as it
// converts, and the sum with 1.5 * 2^23 has the integer in its low bits.
DEVICE floored floor_of(real value) {
#if defined(__CUDA_ARCH__) && !defined(RADON_FLOAT64)
    constexpr float SHIFT = 0x1.8p23F;
    const float shifted = __fadd_rd(value, SHIFT);
    return {shifted - SHIFT, static_cast<int32_t>(bits_of_float(shifted) - bits_of_float(SHIFT))};
#else
    return {real_floor(value), floor_to_integer(value)};
#endif
}

// Clamps a value of at most 1 at 0, which is free in float32.
DEVICE real saturated(real value) {
#if defined(__CUDA_ARCH__) && !defined(RADON_FLOAT64)
    return __saturatef(value);
#else
    return real_max(value, 0);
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
    const uint32_t count = radon_images_per_pack(&work), first = pack * count;
    auto offset = [&](uint32_t image) { return strided_offset(&tensor, first + image, row, column); };
#pragma unroll
    for (unsigned image = 0; image < 8; image++) {
        if (image >= count || first + image >= work.problem.images)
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
template <bool HALVES, unsigned IMAGES, unsigned PER_PACK = HALVES ? 8 : REALS_PER_PACK> struct image_sums {
    static constexpr unsigned PACKS = (IMAGES + PER_PACK - 1) / PER_PACK;
    real at[IMAGES] = {};

    struct values {
        real at[IMAGES];
    };

    DEVICE values load(const uint4 *first, uint64_t pack_stride) {
        values found;
#pragma unroll
        for (unsigned pack = 0; pack < PACKS; pack++) {
            const uint4 bits = first[pack * pack_stride];
            const uint32_t words[4] = {bits.x, bits.y, bits.z, bits.w};
#pragma unroll
            for (unsigned i = 0; i < IMAGES / PACKS; i++)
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
        for (unsigned i = 0; i < IMAGES; i++)
            at[i] = real_fma(weight, found.at[i], at[i]);
    }

    __device__ __forceinline__ void store(const real_work &work, const strided &result, uint32_t first_pack,
                                          uint32_t row, uint32_t column, real factor) const {
#pragma unroll
        for (unsigned i = 0; i < IMAGES; i++) {
            const uint32_t image = first_pack * PER_PACK + i;
            if (image < work.problem.images &&
                !radon_store(&result, strided_offset(&result, image, row, column), factor * at[i]))
                work.status->overflowed = true;
        }
    }
};

template <bool HALVES, unsigned PACKS>
using pack_sums = image_sums<HALVES, PACKS *(HALVES ? 8 : REALS_PER_PACK)>;
using one_pack_sums = pack_sums<false, 1>;
using lone_sums = image_sums<false, 1, 1>;

template <bool HALVES> using full_sums = image_sums<HALVES, RADON_SUM_BYTES / sizeof(real)>;

template <typename Sums> DEVICE uint4 pack_of(const Sums &sums, unsigned pack = 0) {
    uint32_t words[4];
#pragma unroll
    for (unsigned i = 0; i < REALS_PER_PACK; i++)
        put_real(words, i, sums.at[pack * REALS_PER_PACK + i]);
    return make_uint4(words[0], words[1], words[2], words[3]);
}

// An inf or NaN times a weight of 0 gives NaN. The kernels test no weight at first, and a thread that ends
// with a NaN starts again and skips the zeros.
template <typename Sums, unsigned COUNT> DEVICE bool has_nan(const Sums (&sums)[COUNT]) {
    bool found = false;
#pragma unroll
    for (const Sums &one : sums)
#pragma unroll
        for (const real sum : one.at)
            found |= isnan(sum);
    return found;
}

template <typename Sums, unsigned COUNT> DEVICE void clear(Sums (&sums)[COUNT]) {
#pragma unroll
    for (Sums &one : sums)
        one = Sums();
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
