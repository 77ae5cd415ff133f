// The occupancies of the simple loss's arcs, and their totals by frame and by u.
#include "kernels/rnnt/cuda/nodes.cuh"

static __global__ void __launch_bounds__(LOSS_THREADS) find_occupancies(loss_launch launched) {
    __shared__ loss_work work;
    const loss_place place = find_place(launched, &work);
    if (is_refused(work, place))
        return;
    const loss_item item = work.items[place.item];
    for (uint32_t index = threadIdx.x; index < RNNT_NODES_PER_BLOCK; index += LOSS_THREADS) {
        const uint64_t node = place.part * RNNT_NODES_PER_BLOCK + index;
        const auto frame = static_cast<uint32_t>(node / work.u_count),
                   u = static_cast<uint32_t>(node % work.u_count);
        if (frame >= item.lengths.frames || u > item.lengths.labels)
            continue;
        frame_of(work, work.occupancies, place.item, frame)[u] =
            has_alignment(item) ? occupancies_of(work, place.item, item.lengths, frame, u,
                                                 arcs_of(work, place.item, item.lengths, frame, u))
                                : loss_pair{0.0, 0.0};
    }
}

// Each warp takes one row of am or of lm.
static __global__ void __launch_bounds__(LOSS_THREADS) total_occupancies(loss_launch launched) {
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
        const loss_pair taken =
            frame_of(work, work.occupancies, place.item, is_lm ? other : row)[is_lm ? row : other];
        total = {total.blank + taken.blank, total.label + taken.label};
    }
    total = {warp_sum(total.blank), warp_sum(total.label)};
    if (lane_index() == 0)
        *row_of(work.occupancy_totals, place.item, work.problem.frames + work.u_count, index, 1) = total;
}

void simple_launch_occupancies(const loss_launch *part) {
    pdl_launch(find_occupancies, part->blocks, LOSS_THREADS, part->stream, *part);
}

void simple_launch_totals(const loss_launch *part) {
    pdl_launch(total_occupancies, part->blocks, LOSS_THREADS, part->stream, *part);
}
