// Sixteen bytes of one pixel or bin, from several images.
#ifndef KILN_RADON_CUDA_PACKS_CUH
#define KILN_RADON_CUDA_PACKS_CUH

#include "kernels/common/cuda/block.cuh"
#include "kernels/radon/cuda/work.h"

// A GPU saturates by itself.
DEVICE int32_t floor_to_integer(float value) {
#ifdef __CUDA_ARCH__
    return __float2int_rd(value);
#else
    return static_cast<int32_t>(floorf(fminf(fmaxf(value, -1e9F), 1e9F)));
#endif
}

// Images past the last hold zeros.
DEVICE uint4 gather_pack(const radon_work &work, const strided &tensor, uint32_t pack, uint32_t row,
                         uint32_t column) {
    uint32_t words[4] = {};
    const uint32_t first = pack * radon_images_per_pack(&work);
    auto offset = [&](uint32_t image) { return strided_offset(&tensor, first + image, row, column); };
#pragma unroll
    for (unsigned image = 0; image < 8; image++) {
        if (first + image >= work.problem.images)
            break;
        if (work.halves)
            words[image / 2] |= uint32_t{static_cast<const uint16_t *>(tensor.data)[offset(image)]}
                                << image % 2 * 16;
        else if (image < 4)
            words[image] = bits_of_float(load_float(tensor.data, tensor.dtype, offset(image)));
    }
    return make_uint4(words[0], words[1], words[2], words[3]);
}

// A thread's sums, one for each of its images.
template <bool HALVES, unsigned PACKS> struct pack_sums {
    static constexpr unsigned PER_PACK = HALVES ? 8 : 4;
    float at[PACKS * PER_PACK] = {};

    struct values {
        float at[PACKS * PER_PACK];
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
                           : float_of_bits(words[i % 4]);
        }
        return found;
    }

    __device__ __forceinline__ void add(const values &found, float weight) {
#pragma unroll
        for (unsigned i = 0; i < PACKS * PER_PACK; i++)
            at[i] = fmaf(weight, found.at[i], at[i]);
    }

    __device__ __forceinline__ void store(const radon_work &work, const strided &result, uint32_t first_pack,
                                          uint32_t row, uint32_t column, float factor) const {
#pragma unroll
        for (unsigned i = 0; i < PACKS * PER_PACK; i++) {
            const uint32_t image = first_pack * PER_PACK + i;
            if (image < work.problem.images &&
                !radon_store(&result, strided_offset(&result, image, row, column), factor * at[i]))
                work.fault->overflowed = true;
        }
    }
};

// The sums move up, since registers cannot be indexed and a store for each would be much code.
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

#endif
