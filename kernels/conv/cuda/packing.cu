// Makes the packed copies of a job's tensors, with one thread for each pack.
#include "kernels/common/cuda/block.cuh"
#include "kernels/conv/cuda/work.h"

template <typename Stored> DEVICE uint4 gather(const Stored *first, int64_t stride, uint32_t count) {
    constexpr unsigned PER_WORD = sizeof(Stored) == 2 ? 2 : 1;
    uint32_t words[4] = {};
#pragma unroll
    for (unsigned i = 0; i < 4 * PER_WORD; i++)
        words[i / PER_WORD] |= (i < count ? uint32_t{first[i * stride]} : 0) << i % PER_WORD * 16;
    return make_uint4(words[0], words[1], words[2], words[3]);
}

DEVICE void make_pack(const conv_copy &copy, uint32_t index) {
    const strided &from = copy.from;
    const uint32_t per_pack = from.dtype == KILN_F32 ? 4 : 8;
    const uint32_t lines = index / copy.shape[3], planes = lines / copy.shape[2],
                   major = planes / copy.shape[1], minor = planes % copy.shape[1];
    const uint32_t pack = copy.axis == 0 ? major : minor, skipped = pack % copy.packs_per_group * per_pack,
                   first = pack / copy.packs_per_group * copy.values_per_group + skipped;
    const int64_t offset = strided_offset(&from, copy.axis == 0 ? first : major,
                                          copy.axis == 0 ? minor : first, lines % copy.shape[2]) +
                           index % copy.shape[3] * from.strides[3];
    const int64_t stride = copy.axis == 0 ? from.strides[0] : from.strides[1];
    const uint32_t count = copy.values_per_group - skipped;
    static_cast<uint4 *>(copy.to)[index] =
        from.dtype == KILN_F32 ? gather(static_cast<const uint32_t *>(from.data) + offset, stride, count)
                               : gather(static_cast<const uint16_t *>(from.data) + offset, stride, count);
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
