// Sixteen bytes of one pixel or bin, from several images.
#ifndef KILN_RADON_CUDA_PACKS_CUH
#define KILN_RADON_CUDA_PACKS_CUH

#include "kernels/common/cuda/block.cuh"
#include "kernels/radon/cuda/work.h"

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
    static constexpr unsigned PACK_COUNT = PACKS, PER_PACK = HALVES ? 8 : 4;
    float at[PACKS * PER_PACK] = {};

    __device__ __forceinline__ void add(const uint4 *first, uint64_t pack_stride, float weight) {
#pragma unroll
        for (unsigned pack = 0; pack < PACKS; pack++) {
            const uint4 bits = first[pack * pack_stride];
            const uint32_t words[4] = {bits.x, bits.y, bits.z, bits.w};
#pragma unroll
            for (unsigned i = 0; i < PER_PACK; i++) {
                const float value = HALVES ? float_of_f16(static_cast<uint16_t>(words[i / 2] >> i % 2 * 16))
                                           : float_of_bits(words[i % 4]);
                at[pack * PER_PACK + i] = fmaf(weight, value, at[pack * PER_PACK + i]);
            }
        }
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

template <typename Action> static void with_sums(const radon_work &work, Action action) {
    if (work.few_images)
        work.halves ? action(pack_sums<true, 1>()) : action(pack_sums<false, 1>());
    else
        work.halves ? action(pack_sums<true, RADON_IMAGES_PER_THREAD / 8>())
                    : action(pack_sums<false, RADON_IMAGES_PER_THREAD / 4>());
}

#endif
