// What the simple loss's gradients need of each node, and its totals by frame and by u.
#include "kernels/rnnt/cuda/simple_sides.cuh"
#include "kernels/rnnt/pruning.h"

// A direct node has no weight, since the products leave it out.
template <typename Real>
DEVICE void weigh_node(const loss_work &work, uint32_t index, const loss_item &item, uint32_t frame,
                       uint32_t u, loss_pair occupancies) {
    const loss_problem &problem = work.problem;
    const bool follows = problem.topology == LOSS_CONSTRAINED && u > 0;
    const loss_pair emitted = loss_emissions(
        &problem, occupancies, follows ? node_occupancies(work, index, item, frame, u - 1).label : 0.0);
    loss_pair slopes = {0.0, 0.0};
    double weight = 0;
    if (emitted.blank + emitted.label > 0) {
        const simple_normaliser normaliser = frame_of(work, work.normalisers, index, frame)[u];
        const loss_pair logits =
            joint_logits(side_of(work, index, item.lengths, false), side_of(work, index, item.lengths, true),
                         frame, u, problem.blank, label_of(work, index, item.lengths, u));
        const double share = (emitted.blank + emitted.label) / normaliser.total;
        slopes = {share * exp(logits.blank - normaliser.shift) - emitted.blank,
                  share * exp(logits.label - normaliser.shift) - emitted.label};
        weight = normaliser.shift == 0 ? problem.smoothing.joint_scale * share : 0.0;
    }
    frame_of(work, work.slopes, index, frame)[u] = slopes;
    frame_of(work, static_cast<Real *>(work.weights), index, frame)[u] = static_cast<Real>(weight);
}

template <typename Real>
static __global__ void __launch_bounds__(LOSS_THREADS, 4) find_occupancies(loss_launch launched) {
    __shared__ loss_work work;
    const loss_place place = find_place(launched, &work);
    if (is_refused(work, place))
        return;
    const loss_item item = work.items[place.item];
    for_each_node(place, work.problem.rows, [&](uint32_t frame, uint32_t u) {
        loss_pair occupancies = {0.0, 0.0};
        if (frame < item.lengths.frames && u <= item.lengths.labels) {
            frame_of(work, work.occupancies, place.item, frame)[u] = occupancies =
                node_occupancies(work, place.item, item, frame, u);
            if (work.problem.with_grad)
                weigh_node<Real>(work, place.item, item, frame, u, occupancies);
        }
        if (work.problem.with_occupancies && frame < work.problem.frames)
            pruning_write_occupancies(&work.problem, place.item, frame, u, occupancies);
    });
}

DEVICE loss_pair warp_sum_of_pair(loss_pair pair) {
    return {warp_sum(pair.blank), warp_sum(pair.label)};
}

// A whole warp calls it.
DEVICE uint32_t next_with_same_label(const uint32_t *labels, uint32_t count, uint32_t u) {
    for (uint32_t first = u + 1; first < count; first += WARP)
        if (const unsigned alike =
                lanes_where(first + lane_index() < count && labels[first + lane_index()] == labels[u]))
            return first + static_cast<uint32_t>(__ffs(static_cast<int>(alike)) - 1);
    return LOSS_NONE;
}

// Each warp takes one row of am or of lm.
static __global__ void __launch_bounds__(LOSS_THREADS) find_totals(loss_launch launched) {
    __shared__ loss_work work;
    const loss_place place = find_place(launched, &work);
    if (is_refused(work, place))
        return;
    const loss_problem &problem = work.problem;
    const loss_item item = work.items[place.item];
    const side_row own = find_side_row(work, place);
    const simple_side side = side_of(work, place.item, item.lengths, own.is_lm);
    const uint32_t others = own.row >= side.rows || !has_alignment(item) ? 0
                            : own.is_lm                                  ? item.lengths.frames
                                                                         : item.lengths.labels + 1;
    simple_totals totals = {{0.0, 0.0}, {0.0, 0.0}, LOSS_NONE, 0, LOSS_NONE};
#pragma unroll 4
    for (uint32_t other = lane_index(); other < others; other += WARP) {
        const uint32_t frame = own.is_lm ? other : own.row, u = own.is_lm ? own.row : other;
        const loss_pair emitted =
            emissions_at(problem, frame_of(work, work.occupancies, place.item, frame), u);
        const loss_pair slopes = frame_of(work, work.slopes, place.item, frame)[u];
        const bool is_direct = frame_of(work, work.normalisers, place.item, frame)[u].shift != 0 &&
                               emitted.blank + emitted.label > 0;
        totals = {{totals.emissions.blank + emitted.blank, totals.emissions.label + emitted.label},
                  {totals.slopes.blank + slopes.blank, totals.slopes.label + slopes.label},
                  is_direct ? LESSER(totals.first_direct, other) : totals.first_direct,
                  is_direct ? other + 1 : totals.end_direct,
                  LOSS_NONE};
    }
    totals = {warp_sum_of_pair(totals.emissions), warp_sum_of_pair(totals.slopes),
              ~warp_max(~totals.first_direct), warp_max(totals.end_direct),
              next_with_same_label(u_array_of(work, work.labels, place.item),
                                   own.is_lm ? item.lengths.labels : 0, own.row)};
    if (lane_index() == 0 && own.row < side.rows)
        work.totals[side.first_row + own.row] = totals;
    if (lane_index() == 0 && smoothing_has_unigram_grad(&problem) && (!own.is_lm || own.row < problem.rows))
        smoothing_store_use(&problem, own.is_lm, place.item, own.row, totals.emissions,
                            own.is_lm ? label_of(work, place.item, item.lengths, own.row) : LOSS_NONE);
}

void simple_launch_occupancies(const loss_launch *part) {
    pdl_launch(part->dtype == KILN_F64 ? find_occupancies<double> : find_occupancies<float>, part->blocks,
               LOSS_THREADS, part->stream, *part);
}

void simple_launch_totals(const loss_launch *part) {
    pdl_launch(find_totals, part->blocks, LOSS_THREADS, part->stream, *part);
}
