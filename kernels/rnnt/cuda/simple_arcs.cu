// The arcs of the simple loss, whose logits am(t) + lm(u) are never stored.
#include "kernels/rnnt/cuda/gemm.cuh"

// A product below this may have lost terms to underflow, and its inverse could overflow.
constexpr double MIN_TRUSTED_TOTAL = 1e-200;

// Each warp takes one row of am or of lm.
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
    bool nonfinite = false;
#pragma unroll 4
    for (uint32_t class_index = lane_index(); class_index < work.problem.classes; class_index += WARP) {
        const double value = own.value(row, class_index);
        peak = fmax(peak, value);
        nonfinite |= !(value < -LOG_ZERO);
    }
    for (int distance = WARP / 2; distance > 0; distance /= 2)
        peak = fmax(peak, __shfl_xor_sync(ALL_LANES, peak, distance));
    if (nonfinite)
        work.items[place.item].nonfinite = true;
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
    if (is_refused(work, place) || work.items[place.item].nonfinite)
        return;
    const loss_lengths lengths = work.items[place.item].lengths;
    const factor am = factor_of(work, place.item, lengths, false),
                 lm = factor_of(work, place.item, lengths, true);
    const uint64_t u_tiles = divide_up(work.u_count, LOSS_GEMM_TILE);
    const auto first_frame = static_cast<uint32_t>(place.part / u_tiles * LOSS_GEMM_TILE);
    const auto first_u = static_cast<uint32_t>(place.part % u_tiles * LOSS_GEMM_TILE);
    if (first_frame >= am.rows || first_u >= lm.rows)
        return;
    auto finish_node = [&](uint32_t i, uint32_t j, double total) {
        const uint32_t frame = first_frame + i, u = first_u + j;
        if (frame >= am.rows || u >= lm.rows)
            return;
        auto logit = [&](uint32_t class_index) {
            return am.below_peak(frame, class_index) + lm.below_peak(u, class_index);
        };
        const loss_normaliser normaliser = total >= MIN_TRUSTED_TOTAL
                                               ? loss_normaliser{0.0, total}
                                               : sum_directly(work.problem.classes, logit);
        const double log_total = log(normaliser.total);
        auto arc = [&](uint32_t class_index) { return (logit(class_index) - normaliser.shift) - log_total; };
        frame_of(work, work.normalisers, place.item, frame)[u] = normaliser;
        arcs_of(work, place.item, lengths, frame,
                u) = {arc(work.problem.blank),
                      u < lengths.labels ? arc(u_array_of(work, work.labels, place.item)[u]) : LOG_ZERO};
        if (normaliser.shift != 0)
            work.items[place.item].underflowed = true;
    };
    gemm_tile(
        work.problem.classes,
        [&](uint32_t i, uint32_t k) {
            return first_frame + i < am.rows ? exp(am.below_peak(first_frame + i, k)) : 0.0;
        },
        [&](uint32_t k, uint32_t j) {
            return first_u + j < lm.rows ? exp(lm.below_peak(first_u + j, k)) : 0.0;
        },
        finish_node);
}

void simple_launch_peaks(const loss_launch *part) {
    pdl_launch(find_peaks, part->blocks, LOSS_THREADS, part->stream, *part);
}

void simple_launch_arcs(const loss_launch *part) {
    pdl_launch(find_simple_arcs, part->blocks, LOSS_THREADS, part->stream, *part);
}
