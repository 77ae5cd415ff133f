// A small item's table in shared memory: a row for each frame, which holds its probabilities and then its
// gradient. The classes are turned so that the blank comes first.
#ifndef KILN_CTC_CUDA_SMALL_TABLE_CUH
#define KILN_CTC_CUDA_SMALL_TABLE_CUH

#include "kernels/ctc/cuda/products.cuh"
#include "kernels/loss/cuda/row_gradients.cuh"

struct small_table {
    static constexpr unsigned VALUES_PER_THREAD = 8, MOST_CLASSES = VALUES_PER_THREAD * WARP;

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

// `group` lanes share the row, and this one has every group-th value. False for a NaN or +inf, and for
// logits that are all -inf.
DEVICE bool find_probabilities(const float (&values)[small_table::VALUES_PER_THREAD], uint32_t group,
                               bool normalized, double (&found)[small_table::VALUES_PER_THREAD]) {
    float peak = -INFINITY;
    bool is_sound = true;
#pragma unroll
    for (float value : values) {
        peak = fmaxf(peak, value);
        is_sound &= value < INFINITY;
    }
    for (int distance = 1; distance < static_cast<int>(group); distance *= 2)
        peak = fmaxf(peak, __shfl_xor_sync(ALL_LANES, peak, distance));
    const double shift = normalized ? 0.0 : static_cast<double>(peak);
    double total = 0;
#pragma unroll
    for (unsigned k = 0; k < small_table::VALUES_PER_THREAD; k++) {
        found[k] = probability_of(static_cast<double>(values[k]) - shift);
        total += isnan(found[k]) ? 0.0 : found[k];
    }
    for (int distance = 1; distance < static_cast<int>(group); distance *= 2)
        total += __shfl_xor_sync(ALL_LANES, total, distance);
    const double unit = normalized ? 1.0 : 1.0 / total;
#pragma unroll
    for (double &probability : found)
        probability *= unit;
    return is_sound && peak > -INFINITY;
}

// The whole block calls it. False if one of this thread's rows is not sound.
template <typename Element>
DEVICE bool read_logits(const small_table &table, const loss_problem &problem, uint32_t item,
                        uint32_t frames) {
    constexpr unsigned VALUES = small_table::VALUES_PER_THREAD;
    const auto group = static_cast<uint32_t>(power_of_two_at_least(divide_up(table.classes, VALUES)));
    const uint32_t first_class = threadIdx.x % group;
    const loss_values logits = problem.logits;
    const bool normalized = problem.normalized;
    bool is_sound = true;
    for (uint32_t first = warp_index() * (WARP / group); first < frames; first += blockDim.x / group) {
        const uint32_t frame = first + lane_index() / group;
        const auto *row = in_global_memory(static_cast<const typename Element::stored *>(logits.data)) +
                          loss_row_offset(&logits, item, LESSER(frame, frames - 1), 0);
        float values[VALUES];
#pragma unroll
        for (unsigned k = 0; k < VALUES; k++) {
            const uint32_t class_index = first_class + k * group;
            values[k] = Element::widen(class_index < table.classes ? row[class_index * logits.class_stride]
                                                                   : Element::minus_infinity);
        }
        double probabilities[VALUES];
        is_sound &= find_probabilities(values, group, normalized, probabilities);
#pragma unroll
        for (unsigned k = 0; k < VALUES; k++)
            if (const uint32_t class_index = first_class + k * group;
                class_index < table.classes && frame < frames)
                table.row(frame)[table.column_of(class_index)] = probabilities[k];
    }
    return is_sound;
}

// The whole block calls it. A NaN that is left is a probability too small to keep, of a class on no path.
template <typename Element>
DEVICE void write_gradient(const small_table &table, const loss_problem &problem, uint32_t item,
                           uint32_t frames, double scale) {
    const loss_values grad = problem.grad;
    auto *first = in_global_memory(static_cast<typename Element::stored *>(grad.data)) +
                  loss_row_offset(&grad, item, 0, 0);
    const uint32_t all_frames = problem.frames;
    for (pack_cursor at(table.classes, 1, blockDim.x); at.row < all_frames; at.advance()) {
        const double value =
            at.row < frames ? table.row(at.row)[table.column_of(at.column)] : static_cast<double>(NAN);
        first[at.row * grad.frame_stride + at.column * grad.class_stride] =
            Element::narrow(isnan(value) ? 0.0F : static_cast<float>(scale * value));
    }
}

#endif
