// Makes the packed copies of a job's tensors, with one thread for each pack.
#include "kernels/common/cuda/block.cuh"
#include "kernels/conv/cuda/work.h"

// Tensor cores would cut the low bits off, which biases a sum. A finite value stays finite, and a NaN a NaN.
DEVICE uint32_t rounded_to_tf32(uint32_t bits) {
    constexpr uint32_t LOW_BITS = 0x1fff, EXPONENT = 0x7f800000, QUIET = 0x400000;
    const uint32_t nearest = bits + (LOW_BITS + 1) / 2;
    return (isnan(float_of_bits(bits))         ? bits | QUIET
            : (nearest & EXPONENT) == EXPONENT ? bits
                                               : nearest) &
           ~LOW_BITS;
}

template <typename Stored>
DEVICE uint4 gather(const Stored *first, int64_t stride, uint32_t count, bool rounds) {
    constexpr unsigned PER_WORD = sizeof(Stored) == 2 ? 2 : 1;
    uint32_t words[4] = {};
#pragma unroll
    for (unsigned i = 0; i < 4 * PER_WORD; i++)
        words[i / PER_WORD] |= (i < count ? uint32_t{first[i * stride]} : 0) << i % PER_WORD * 16;
#pragma unroll
    for (uint32_t &word : words)
        word = rounds ? rounded_to_tf32(word) : word;
    return make_uint4(words[0], words[1], words[2], words[3]);
}

// The packs are numbered in the order of their sources, so that the loads coalesce.
DEVICE void make_pack(const conv_copy &copy, uint32_t index) {
    const strided &from = copy.from;
    const uint32_t per_pack = from.dtype == KILN_F32 ? 4 : 8;
    uint32_t at[4];
    auto take = [&](unsigned axis) {
        at[axis] = index % copy.shape[axis];
        index /= copy.shape[axis];
    };
    if (copy.is_channels_last)
        take(1);
    take(3);
    take(2);
    if (!copy.is_channels_last)
        take(1);
    const uint32_t major = index, minor = at[1];
    const uint32_t pack = copy.axis == 0 ? major : minor, skipped = pack % copy.packs_per_group * per_pack,
                   first = pack / copy.packs_per_group * copy.values_per_group + skipped;
    const int64_t offset =
        strided_offset(&from, copy.axis == 0 ? first : major, copy.axis == 0 ? minor : first, at[2]) +
        at[3] * from.strides[3];
    const int64_t stride = copy.axis == 0 ? from.strides[0] : from.strides[1];
    const uint32_t count = copy.values_per_group - skipped;
    static_cast<uint4 *>(copy.to)[major * copy.strides[0] + minor * copy.strides[1] +
                                  at[2] * copy.strides[2] + at[3] * copy.strides[3]] =
        from.dtype == KILN_F32
            ? gather(static_cast<const uint32_t *>(from.data) + offset, stride, count, copy.rounds_to_tf32)
            : gather(static_cast<const uint16_t *>(from.data) + offset, stride, count, false);
}

static __global__ void __launch_bounds__(CONV_SIMPLE_THREADS)
    pack_tensors(conv_packing packing, uint64_t first_block) {
    auto index = static_cast<uint32_t>((first_block + blockIdx.x) * CONV_SIMPLE_THREADS + threadIdx.x);
#pragma unroll
    for (const conv_copy &copy : packing.copies) {
        if (index < copy.count) {
            make_pack(copy, index);
            return;
        }
        index -= copy.count;
    }
}

void conv_launch_packing(const void *packing, gpu_part part) {
    launch(pack_tensors, part.blocks, CONV_SIMPLE_THREADS, part.stream,
           *static_cast<const conv_packing *>(packing), part.first_block);
}
