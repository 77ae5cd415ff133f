// The fused kernel's table in shared memory. Each frame has a row, which holds its probabilities and then its
// gradient. The classes are rotated so that the blank comes first.
#ifndef KILN_CTC_CUDA_FUSED_TABLE_CUH
#define KILN_CTC_CUDA_FUSED_TABLE_CUH

#include "kernels/ctc/cuda/scaled_recursion.cuh"
#include "kernels/loss/cuda/packs.cuh"

struct fused_table {
    static constexpr unsigned VALUES_PER_THREAD = 16, MAX_CLASSES = 256;

    // The margins, before the first frame and after the last, are rows whose blank has the probability 1.
    static constexpr uint32_t MARGIN = STEPS_PER_SCALING;

    double *first_row;
    uint32_t width, classes, blank;

    // The width is odd, so that threads on neighbouring rows use different banks.
    PORTABLE uint32_t width_for(const loss_problem &problem) {
        return problem.classes | 1;
    }

    PORTABLE uint32_t values_for(const loss_problem &problem) {
        return (problem.frames + 2 * MARGIN) * width_for(problem);
    }

    __device__ __forceinline__ fused_table(const loss_problem &problem, double *memory)
        : first_row(memory + size_t{MARGIN} * width_for(problem)), width(width_for(problem)),
          classes(problem.classes), blank(problem.blank) {
    }

    __device__ __forceinline__ double *row(uint32_t frame) const {
        return first_row + static_cast<size_t>(frame * width);
    }

    __device__ __forceinline__ uint32_t column_of(uint32_t class_index) const {
        return class_index - blank + (class_index < blank ? classes : 0);
    }
};

DEVICE void fill_margins(const fused_table &table, uint32_t frames) {
    const uint32_t count = fused_table::MARGIN * table.width;
    for (uint32_t index = threadIdx.x; index < count; index += blockDim.x)
        (table.first_row - count)[index] = table.row(frames)[index] = index % table.width == 0 ? 1.0 : 0.0;
}

// One thread's part of a row: every group-th class from `first_class` on.
struct row_share {
    uint32_t first_class, group;
    uint32_t count; // 0 past the last frame
    float values[fused_table::VALUES_PER_THREAD];
};

// The lanes that share the row call this. Returns false for a NaN or +inf, or if all logits are -inf.
DEVICE bool store_probabilities(const fused_table &table, double *row, const row_share &share,
                                bool normalized) {
    constexpr unsigned VALUES = fused_table::VALUES_PER_THREAD, AT_ONCE = 4;
    float peak = -INFINITY;
    bool is_valid = true;
#pragma unroll
    for (float value : share.values) {
        peak = fmaxf(peak, value);
        is_valid &= value < INFINITY;
    }
    for (int distance = 1; distance < static_cast<int>(share.group); distance *= 2)
        peak = fmaxf(peak, __shfl_xor_sync(ALL_LANES, peak, distance));
    const double shift = normalized ? 0.0 : static_cast<double>(peak);
    double found[VALUES / AT_ONCE][AT_ONCE], totals[AT_ONCE] = {};
#pragma unroll
    for (unsigned part = 0; part < VALUES / AT_ONCE; part++) {
#pragma unroll
        for (unsigned k = 0; k < AT_ONCE; k++)
            found[part][k] = static_cast<double>(share.values[part * AT_ONCE + k]) - shift;
        turn_into_probabilities(found[part]);
#pragma unroll
        for (unsigned k = 0; k < AT_ONCE; k++)
            totals[k] += isnan(found[part][k]) ? 0.0 : found[part][k];
    }
    double total = (totals[0] + totals[1]) + (totals[2] + totals[3]);
    for (int distance = 1; distance < static_cast<int>(share.group); distance *= 2)
        total += __shfl_xor_sync(ALL_LANES, total, distance);
    const double unit = normalized ? 1.0 : 1.0 / total;
    double *entry = row + table.column_of(share.first_class);
#pragma unroll
    for (unsigned k = 0; k < VALUES; k++) {
        if (k < share.count)
            *entry = found[k / AT_ONCE][k % AT_ONCE] * unit;
        entry += share.group;
        entry -= entry >= row + table.classes ? table.classes : 0;
    }
    return is_valid && peak > -INFINITY;
}

// The whole block calls this, before the item's length is known. Returns the first of this thread's frames
// that is invalid, or LOSS_NONE.
template <typename Element>
DEVICE uint32_t read_logits(const fused_table &table, const loss_problem &problem, uint32_t item) {
    constexpr unsigned VALUES = fused_table::VALUES_PER_THREAD;
    const int group_bits =
        table.classes > VALUES ? 32 - __clz(static_cast<int>((table.classes - 1) / VALUES)) : 0;
    const uint32_t group = 1U << group_bits, first_class = threadIdx.x & (group - 1), frames = problem.frames;
    const loss_values logits = problem.logits;
    const auto *own = in_global_memory(static_cast<const typename Element::stored *>(logits.data)) +
                      loss_row_offset(&logits, item, 0, 0) + first_class * logits.class_stride;
    uint32_t first_invalid = LOSS_NONE;
#pragma unroll 1
    for (uint32_t first = common_warp_index() * WARP >> group_bits; first < frames;
         first += blockDim.x >> group_bits) {
        const uint32_t frame = first + (lane_index() >> group_bits);
        row_share share = {first_class,
                           group,
                           frame < frames ? (table.classes + group - 1 - first_class) >> group_bits : 0,
                           {}};
        const auto *next = own + frame * logits.frame_stride;
#pragma unroll
        for (unsigned k = 0; k < VALUES; k++, next += group * logits.class_stride)
            share.values[k] = Element::widen(k < share.count ? *next : Element::minus_infinity);
        if (!store_probabilities(table, table.row(frame), share, problem.normalized))
            first_invalid = LESSER(first_invalid, frame);
    }
    return first_invalid;
}

// The whole block calls this, and each thread keeps to one class. A NaN that is left in the table is a
// probability too small to keep, of a class on no path, and is written as 0.
template <typename Element>
DEVICE void write_gradient(const fused_table &table, const loss_problem &problem, uint32_t item,
                           uint32_t frames, double scale) {
    constexpr unsigned AT_ONCE = 4;
    const loss_values grad = problem.grad;
    const uint32_t group = LESSER(table.classes, blockDim.x), at_once = blockDim.x / group;
    const uint32_t first_frame = threadIdx.x / group, all_frames = problem.frames;
    for (uint32_t class_index = threadIdx.x % group; first_frame < at_once && class_index < table.classes;
         class_index += group) {
        auto *entries = in_global_memory(static_cast<typename Element::stored *>(grad.data)) +
                        loss_row_offset(&grad, item, 0, 0) + class_index * grad.class_stride;
        const uint32_t column = table.column_of(class_index);
        const int64_t step = at_once * grad.frame_stride;
        entries += first_frame * grad.frame_stride;
        for (uint32_t first = first_frame; first < all_frames; first += AT_ONCE * at_once) {
            float values[AT_ONCE];
#pragma unroll
            for (unsigned k = 0; k < AT_ONCE; k++) {
                const uint32_t frame = first + k * at_once;
                const double value = table.row(LESSER(frame, frames))[column];
                const uint32_t kept_bits = frame < frames && !isnan(value) ? UINT32_MAX : 0;
                values[k] = float_of_bits(bits_of_float(static_cast<float>(scale * value)) & kept_bits);
            }
#pragma unroll
            for (unsigned k = 0; k < AT_ONCE; k++, entries += step)
                if (first + k * at_once < all_frames)
                    *entries = Element::narrow(values[k]);
        }
    }
}

#endif
