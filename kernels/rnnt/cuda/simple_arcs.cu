// The normalisers of the simple loss, and from them its arcs.
#include "kernels/rnnt/cuda/simple_sides.cuh"

// A total below this may have lost terms to underflow, and the sums of its inverse could overflow.
template <typename Real> constexpr double MIN_TRUSTED_TOTAL = sizeof(Real) == sizeof(float) ? 1e-24 : 1e-200;

// For a node at which the two sides' peaks disagree too much for their product, this gives the shift and the
// sum of the classes other than the blank and the label. A whole warp calls it.
template <typename Real>
DEVICE simple_normaliser sum_directly(const loss_problem &problem, const simple_side &am,
                                      const simple_side &lm, uint32_t frame, uint32_t u, uint32_t label) {
    auto logit = [&](uint32_t class_index) {
        return am.below_peak(frame, class_index) + lm.below_peak(u, class_index);
    };
    double peak = LOG_ZERO, others = 0;
    for (uint32_t class_index = lane_index(); class_index < problem.classes; class_index += WARP)
        peak = fmax(peak, logit(class_index));
    peak = warp_fmax(peak);
    if (peak == LOG_ZERO)
        return {0.0, 1.0};
    for (uint32_t class_index = lane_index(); class_index < problem.classes; class_index += WARP)
        if (class_index != problem.blank && class_index != label)
            others += static_cast<double>(exp(static_cast<Real>(logit(class_index) - peak)));
    return {peak, warp_sum(others)};
}

// What the nodes at one u have in common.
struct lm_terms {
    uint32_t label;
    loss_pair logits; // less the peak
    loss_pair arcs;   // of lm alone
};

DEVICE lm_terms lm_terms_at(const loss_work &work, uint32_t item, const simple_side &lm, uint32_t u) {
    const uint32_t blank = work.problem.blank, label = lm.records[u].label;
    auto arc = [&](uint32_t class_index) {
        return smoothing_side_arc(&work.problem, true, item, u, class_index);
    };
    return {label,
            {lm.below_peak(u, blank), label != LOSS_NONE ? lm.below_peak(u, label) : LOG_ZERO},
            {arc(blank), label != LOSS_NONE ? arc(label) : LOG_ZERO}};
}

// What a node needs of am. It is loaded a node ahead, since a thread's nodes follow each other.
template <typename Real> struct am_terms {
    Real blank, label;
    double peak;
};

template <typename Real>
DEVICE am_terms<Real> am_terms_at(const simple_side &am, uint32_t frame, uint32_t blank, uint32_t label) {
    const uint32_t row = LESSER(frame, am.rows - 1);
    return {am.value<Real>(row, blank), am.value<Real>(row, label != LOSS_NONE ? label : blank),
            am.records[row].peak};
}

// lm is the left operand, as its tiles are the more often part empty.
template <typename Real>
static __global__ void __launch_bounds__(LOSS_THREADS, sizeof(Real) == sizeof(float) ? 2 : 1)
    find_simple_arcs(loss_launch launched) {
    __shared__ loss_work work;
    const loss_place place = find_place(launched, &work);
    if (is_refused(work, place) || work.items[place.item].nonfinite)
        return;
    const loss_problem &problem = work.problem;
    const loss_lengths lengths = work.items[place.item].lengths;
    const simple_side am = side_of(work, place.item, lengths, false),
                      lm = side_of(work, place.item, lengths, true);
    const uint64_t u_tiles = divide_up(work.u_count, LOSS_GEMM_TILE);
    const auto first_frame = static_cast<uint32_t>(place.part / u_tiles * LOSS_GEMM_TILE);
    const auto first_u = static_cast<uint32_t>(place.part % u_tiles * LOSS_GEMM_TILE);
    if (first_frame >= am.rows || first_u >= lm.rows)
        return;
    gemm_memory<Real> &others = gemm_tile<Real>(lm.rows - first_u, problem.classes,
                                                side_factors<Real, true>{lm, first_u, problem.classes},
                                                side_factors<Real, true>{am, first_frame, problem.classes});
    const uint32_t u = first_u + visited_column();
    const bool is_open = u < lm.rows;
    if (!lanes_where(is_open))
        return;
    const lm_terms of_lm = lm_terms_at(work, place.item, lm, LESSER(u, lm.rows - 1));
    am_terms<Real> coming = am_terms_at<Real>(am, first_frame + visited_row(0), problem.blank, of_lm.label);
#pragma unroll 1
    for (unsigned visit = 0; visit < GEMM_VISITS && first_frame + visited_row(visit) < am.rows; visit++) {
        const uint32_t frame = first_frame + visited_row(visit);
        const am_terms<Real> of_am = coming;
        coming = am_terms_at<Real>(am, first_frame + visited_row(visit + 1), problem.blank, of_lm.label);
        const loss_pair logits = {less_peak(of_am.blank, of_am.peak) + of_lm.logits.blank,
                                  less_peak(of_am.label, of_am.peak) + of_lm.logits.label};
        auto completed = [&](simple_normaliser part) {
            return simple_normaliser{
                part.shift, part.total + (exp(logits.blank - part.shift) + exp(logits.label - part.shift))};
        };
        simple_normaliser normaliser =
            completed({0.0, static_cast<double>(others.at(visited_column(), visited_row(visit)))});
        for (unsigned left = lanes_where(is_open && normaliser.total < MIN_TRUSTED_TOTAL<Real>); left != 0;
             left &= left - 1) {
            const auto lane = static_cast<unsigned>(__ffs(static_cast<int>(left)) - 1);
            const simple_normaliser direct =
                sum_directly<Real>(problem, am, lm, frame, from_lane(u, lane), from_lane(of_lm.label, lane));
            if (lane == lane_index())
                normaliser = completed(direct);
        }
        if (!is_open)
            continue;
        const double log_total = log(normaliser.total);
        auto arc = [&](uint32_t class_index, double logit, double lm_alone) {
            return smoothing_arc(&problem, place.item, frame, class_index,
                                 (logit - normaliser.shift) - log_total, lm_alone);
        };
        arcs_of(work, place.item, lengths, frame,
                u) = {arc(problem.blank, logits.blank, of_lm.arcs.blank),
                      of_lm.label != LOSS_NONE ? arc(of_lm.label, logits.label, of_lm.arcs.label) : LOG_ZERO};
        if (problem.with_grad)
            frame_of(work, work.normalisers, place.item, frame)[u] = normaliser;
    }
}

void simple_launch_arcs(const loss_launch *part) {
    pdl_launch(part->dtype == KILN_F64 ? find_simple_arcs<double> : find_simple_arcs<float>, part->blocks,
               LOSS_THREADS, part->stream, *part);
}
