// Chooses the windows of pruned RNN-T: first each frame's best, then shifted until a path fits through them.
#include "kernels/rnnt/cuda/nodes.cuh"
#include "kernels/rnnt/pruning.h"

// Each warp takes one frame.
static __global__ void __launch_bounds__(LOSS_THREADS) choose_windows(loss_launch launched) {
    __shared__ loss_work work;
    const loss_place place = find_place(launched, &work);
    if (is_refused(work, place))
        return;
    const loss_lengths lengths = work.items[place.item].lengths;
    const uint32_t frame = static_cast<uint32_t>(place.part) * LOSS_WARPS + warp_index();
    if (frame >= lengths.frames)
        return;
    const uint32_t width = work.problem.prune_width, last = pruning_last_start(&work.problem, lengths);
    const pruning_frame occupancies = pruning_frame_of(
        &work.problem, place.item, frame,
        work.problem.kind == LOSS_SIMPLE ? frame_of(work, work.occupancies, place.item, frame) : nullptr);
    double best = LOG_ZERO;
    uint32_t best_start = 0;
    auto consider = [&](double worth, uint32_t start) {
        if (worth > best || (worth == best && start < best_start)) {
            best = worth;
            best_start = start;
        }
    };
    for (uint32_t start = lane_index(); last > 0 && start <= last; start += WARP)
        consider(pruning_score(&occupancies, start, width), start);
    for (int distance = WARP / 2; distance > 0; distance /= 2) {
        const double worth = __shfl_xor_sync(ALL_LANES, best, distance);
        consider(worth, __shfl_xor_sync(ALL_LANES, best_start, distance));
    }
    if (lane_index() == 0)
        *row_of(work.starts, place.item, work.problem.frames, frame, 1) =
            frame + 1 == lengths.frames ? last : best_start;
}

// Each warp takes one item, from its last frame back.
static __global__ void __launch_bounds__(WARP) join_windows(loss_launch launched) {
    __shared__ loss_work work;
    const loss_place place = find_place(launched, &work);
    if (is_refused(work, place))
        return;
    const loss_problem &problem = work.problem;
    const loss_lengths lengths = work.items[place.item].lengths;
    const uint32_t reach = pruning_reach(&problem), last = pruning_last_start(&problem, lengths);
    const uint32_t *chosen = row_of(work.starts, place.item, problem.frames, 0, 1);
    auto write = [&](uint32_t frame, uint32_t start, uint64_t frames_before) {
        loss_list_write_index(&problem.starts, place.item, frame,
                              static_cast<int32_t>(LESSER(start, frames_before * reach)));
    };
    // A start is at most the later ones, and then at least the next one less the reach. Each is a scan.
    uint32_t least_after = last, start_after = 0;
    auto fallen = [&](uint32_t start, uint32_t frames) {
        return start - static_cast<uint32_t>(LESSER(start, uint64_t{frames} * reach));
    };
    for (uint32_t left = lengths.frames; left > 0; left -= LESSER(left, WARP)) {
        const uint32_t frame = left - 1 - lane_index();
        uint32_t start = lane_index() < left ? LESSER(chosen[frame], least_after) : 0;
        for (unsigned distance = 1; distance < WARP; distance *= 2) {
            const uint32_t later = __shfl_up_sync(ALL_LANES, start, distance);
            start = LESSER(start, later);
        }
        least_after = from_lane(start, WARP - 1);
        start = GREATER(start, fallen(start_after, lane_index() + 1));
        for (unsigned distance = 1; distance < WARP; distance *= 2) {
            const uint32_t later = fallen(__shfl_up_sync(ALL_LANES, start, distance), distance);
            start = GREATER(start, later);
        }
        start_after = from_lane(start, WARP - 1);
        if (lane_index() < left)
            write(frame, start, frame);
    }
    for (uint32_t frame = lengths.frames + lane_index(); frame < problem.frames; frame += WARP)
        write(frame, last, lengths.frames > 0 ? lengths.frames - 1 : 0);
}

void rnnt_launch_windows(const loss_launch *part) {
    pdl_launch(choose_windows, part->blocks, LOSS_THREADS, part->stream, *part);
}

void rnnt_launch_starts(const loss_launch *part) {
    pdl_launch(join_windows, part->blocks, WARP, part->stream, *part);
}
