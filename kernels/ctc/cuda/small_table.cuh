// A small item's table in shared memory: a row for each frame, which holds its probabilities and then its
// gradient. The classes are turned so that the blank comes first.
#ifndef KILN_CTC_CUDA_SMALL_TABLE_CUH
#define KILN_CTC_CUDA_SMALL_TABLE_CUH

#include "kernels/ctc/cuda/products.cuh"
#include "kernels/loss/cuda/packs.cuh"

struct small_table {
    static constexpr unsigned VALUES_PER_THREAD = 16, MAX_CLASSES = 256;

    // Rows that are sure to be blank, before the first frame and after the last.
    static constexpr uint32_t MARGIN = STEPS_PER_SCALING;

    double *first_row;
    uint32_t width, classes, blank;

    // Odd, so that threads on neighbouring rows keep to different banks.
    PORTABLE uint32_t width_for(const loss_problem &problem) {
        return problem.classes | 1;
    }

    PORTABLE uint32_t values_for(const loss_problem &problem) {
        return (problem.frames + 2 * MARGIN) * width_for(problem);
    }

    __device__ __forceinline__ small_table(const loss_problem &problem, double *memory)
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

DEVICE void fill_margins(const small_table &table, uint32_t frames) {
    const uint32_t count = small_table::MARGIN * table.width;
    for (uint32_t index = threadIdx.x; index < count; index += blockDim.x)
        (table.first_row - count)[index] = table.row(frames)[index] = index % table.width == 0 ? 1.0 : 0.0;
}

// One thread's part of a row: every group-th class from `first_class` on.
struct row_share {
    uint32_t first_class, group;
    uint32_t count; // 0 past the last frame
    float values[small_table::VALUES_PER_THREAD];
};

// By the lanes that share the row. False for a NaN or +inf, and for logits that are all -inf.
DEVICE bool store_probabilities(const small_table &table, double *row, const row_share &share,
                                bool normalized) {
    constexpr unsigned VALUES = small_table::VALUES_PER_THREAD, AT_ONCE = 4;
    float peak = -INFINITY;
    bool is_sound = true;
#pragma unroll
    for (float value : share.values) {
        peak = fmaxf(peak, value);
        is_sound &= value < INFINITY;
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
    return is_sound && peak > -INFINITY;
}

// The whole block calls it, before the item's length is known. Gives the first of this thread's frames that
// is not sound, or LOSS_NONE.
template <typename Element>
DEVICE uint32_t read_logits(const small_table &table, const loss_problem &problem, uint32_t item) {
    constexpr unsigned VALUES = small_table::VALUES_PER_THREAD;
    const int group_bits =
        table.classes > VALUES ? 32 - __clz(static_cast<int>((table.classes - 1) / VALUES)) : 0;
    const uint32_t group = 1U << group_bits, first_class = threadIdx.x & (group - 1), frames = problem.frames;
    const loss_values logits = problem.logits;
    const auto *own = in_global_memory(static_cast<const typename Element::stored *>(logits.data)) +
                      loss_row_offset(&logits, item, 0, 0) + first_class * logits.class_stride;
    uint32_t first_unsound = LOSS_NONE;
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
            first_unsound = LESSER(first_unsound, frame);
    }
    return first_unsound;
}

// The whole block calls it, and a thread keeps to a class. A NaN that is left is a probability too small to
// keep, of a class on no path.
template <typename Element>
DEVICE void write_gradient(const small_table &table, const loss_problem &problem, uint32_t item,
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
