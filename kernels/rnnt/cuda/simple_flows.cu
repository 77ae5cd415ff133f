// The occupancies of the simple loss's arcs, and their totals by frame and by lane.
#include "kernels/rnnt/cuda/nodes.cuh"

static __global__ void __launch_bounds__(LOSS_THREADS) find_flows(loss_launch launched) {
    __shared__ loss_work work;
    const loss_place place = find_place(launched, &work);
    if (is_refused(work, place))
        return;
    const loss_item item = work.items[place.item];
    for (uint32_t index = threadIdx.x; index < RNNT_NODES_PER_BLOCK; index += LOSS_THREADS) {
        const uint64_t node = place.part * RNNT_NODES_PER_BLOCK + index;
        const auto frame = static_cast<uint32_t>(node / work.lanes),
                   lane = static_cast<uint32_t>(node % work.lanes);
        if (frame >= item.lengths.frames || lane > item.lengths.labels)
            continue;
        frame_of(work, work.flows, place.item, frame)[lane] =
            has_alignment(item) ? flows_of(work, place.item, item.lengths, frame, lane,
                                           arcs_of(work, place.item, item.lengths, frame, lane))
                                : loss_pair{0.0, 0.0};
    }
}

// A warp to a row of am or of lm.
static __global__ void __launch_bounds__(LOSS_THREADS) total_flows(loss_launch launched) {
    __shared__ loss_work work;
    const loss_place place = find_place(launched, &work);
    if (is_refused(work, place))
        return;
    const loss_lengths lengths = work.items[place.item].lengths;
    const uint32_t index = static_cast<uint32_t>(place.part) * LOSS_WARPS + warp_index();
    const bool is_lm = index >= work.problem.frames;
    const uint32_t row = is_lm ? index - work.problem.frames : index;
    if (row >= (is_lm ? lengths.labels + 1 : lengths.frames))
        return;
    loss_pair total = {0.0, 0.0};
#pragma unroll 4
    for (uint32_t other = lane_index(); other < (is_lm ? lengths.frames : lengths.labels + 1);
         other += WARP) {
        const loss_pair flow =
            frame_of(work, work.flows, place.item, is_lm ? other : row)[is_lm ? row : other];
        total = {total.blank + flow.blank, total.label + flow.label};
    }
    total = {warp_sum(total.blank), warp_sum(total.label)};
    if (lane_index() == 0)
        *row_of(work.flow_totals, place.item, work.problem.frames + work.lanes, index, 1) = total;
}

void simple_launch_flows(const loss_launch *part) {
    pdl_launch(find_flows, part->blocks, LOSS_THREADS, part->stream, *part);
}

void simple_launch_totals(const loss_launch *part) {
    pdl_launch(total_flows, part->blocks, LOSS_THREADS, part->stream, *part);
}
