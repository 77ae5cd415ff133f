// The arcs of the simple loss, whose logits am(t) + lm(u) are never stored.
#include "kernels/rnnt/cuda/product.cuh"

// A product below this may have lost terms to underflow, and its inverse could overflow.
constexpr double LEAST_TRUSTED_TOTAL = 1e-200;

// A warp to a row.
static __global__ void __launch_bounds__(LOSS_THREADS) find_peaks(loss_launch launched) {
    __shared__ loss_work work;
    const loss_place place = find_place(launched, &work);
    if (is_refused(work, place))
        return;
    const uint32_t index = static_cast<uint32_t>(place.part) * LOSS_WARPS + warp_index();
    const bool is_lm = index >= work.problem.frames;
    const uint32_t row = is_lm ? index - work.problem.frames : index;
    const factor own = factor_of(work, place.item, work.items[place.item].lengths, is_lm);
    if (row >= own.rows)
        return;
    double peak = LOG_ZERO;
    bool poisoned = false;
#pragma unroll 4
    for (uint32_t class_index = lane_index(); class_index < work.problem.classes; class_index += WARP) {
        const double value = own.value(row, class_index);
        peak = fmax(peak, value);
        poisoned |= !(value < -LOG_ZERO);
    }
    for (int distance = WARP / 2; distance > 0; distance /= 2)
        peak = fmax(peak, __shfl_xor_sync(ALL_LANES, peak, distance));
    if (poisoned)
        work.items[place.item].poisoned = true;
    if (lane_index() == 0)
        own.sums[row] = {peak, 0.0};
}

template <typename Logit> DEVICE loss_normaliser sum_directly(uint32_t classes, Logit logit) {
    loss_normaliser direct = {LOG_ZERO, 0.0};
    for (uint32_t class_index = 0; class_index < classes; class_index++)
        direct.shift = fmax(direct.shift, logit(class_index));
    if (direct.shift == LOG_ZERO)
        return {0.0, 1.0};
    for (uint32_t class_index = 0; class_index < classes; class_index++)
        direct.total += exp(logit(class_index) - direct.shift);
    return direct;
}

static __global__ void __launch_bounds__(LOSS_THREADS) find_simple_arcs(loss_launch launched) {
    __shared__ loss_work work;
    const loss_place place = find_place(launched, &work);
    if (is_refused(work, place) || work.items[place.item].poisoned)
        return;
    const loss_lengths lengths = work.items[place.item].lengths;
    const factor am = factor_of(work, place.item, lengths, false),
                 lm = factor_of(work, place.item, lengths, true);
    const uint64_t lane_tiles = divide_up(work.lanes, LOSS_PRODUCT_TILE);
    const auto first_frame = static_cast<uint32_t>(place.part / lane_tiles * LOSS_PRODUCT_TILE);
    const auto first_lane = static_cast<uint32_t>(place.part % lane_tiles * LOSS_PRODUCT_TILE);
    if (first_frame >= am.rows || first_lane >= lm.rows)
        return;
    auto finish_node = [&](uint32_t i, uint32_t j, double total) {
        const uint32_t frame = first_frame + i, lane = first_lane + j;
        if (frame >= am.rows || lane >= lm.rows)
            return;
        auto logit = [&](uint32_t class_index) {
            return am.below_peak(frame, class_index) + lm.below_peak(lane, class_index);
        };
        const loss_normaliser normaliser = total >= LEAST_TRUSTED_TOTAL
                                               ? loss_normaliser{0.0, total}
                                               : sum_directly(work.problem.classes, logit);
        const double log_total = log(normaliser.total);
        auto arc = [&](uint32_t class_index) { return (logit(class_index) - normaliser.shift) - log_total; };
        frame_of(work, work.normalisers, place.item, frame)[lane] = normaliser;
        arcs_of(work, place.item, lengths, frame, lane) = {
            arc(work.problem.blank),
            lane < lengths.labels ? arc(lanes_of(work, work.labels, place.item)[lane]) : LOG_ZERO};
        if (normaliser.shift != 0)
            work.items[place.item].underflowed = true;
    };
    multiply_tile(
        work.problem.classes,
        [&](uint32_t i, uint32_t k) {
            return first_frame + i < am.rows ? exp(am.below_peak(first_frame + i, k)) : 0.0;
        },
        [&](uint32_t k, uint32_t j) {
            return first_lane + j < lm.rows ? exp(lm.below_peak(first_lane + j, k)) : 0.0;
        },
        finish_node);
}

void simple_launch_peaks(const loss_launch *part) {
    pdl_launch(find_peaks, part->blocks, LOSS_THREADS, part->stream, *part);
}

void simple_launch_arcs(const loss_launch *part) {
    pdl_launch(find_simple_arcs, part->blocks, LOSS_THREADS, part->stream, *part);
}
