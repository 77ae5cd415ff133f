// Follows Viterbi's backpointers from the end of the path, with one warp for each item. u falls by at most 1
// in a frame, so all the backpointers that 32 frames can need are fetched together.
#include "kernels/ctc/cuda/stages.h"
#include "kernels/loss/cuda/place.cuh"

struct path_state {
    uint32_t u;
    bool on_label;
};

DEVICE path_state state_before(path_state state, uint8_t moves) {
    if (state.on_label ? !(moves & CTC_LABEL_MOVED) : !(moves & CTC_BLANK_MOVED))
        return state;
    if (state.on_label && !(moves & CTC_LABEL_SKIPPED))
        return {state.u, false};
    return {state.u - 1, true};
}

// Returns the sum of this thread's frame scores.
DEVICE double follow_backpointers(const loss_work &work, uint32_t item, loss_lengths lengths) {
    __shared__ uint8_t window[WARP][WARP + 4];
    const loss_problem &problem = work.problem;
    auto moves_at = [&](uint32_t step) { return row_of(work.moves, item, work.steps, step, work.u_count); };
    path_state state = state_before({lengths.labels, false}, moves_at(lengths.frames)[lengths.labels]);
    double total = 0;
    for (uint32_t left = lengths.frames; left > 0; left -= LESSER(left, WARP)) {
        const uint32_t top = state.u, frame = left - 1 - lane_index(), count = LESSER(left, WARP);
        const bool has_frame = lane_index() < count;
#pragma unroll
        for (uint32_t down = 0; down < WARP; down++)
            window[lane_index()][down] =
                has_frame && down <= top && top - down <= frame ? moves_at(frame)[top - down] : 0;
        __syncwarp();
        path_state own = state;
        for (uint32_t back = 0; back < count; back++) {
            own = back == lane_index() ? state : own;
            state = state_before(state, window[back][top - state.u]);
        }
        __syncwarp();
        if (!has_frame)
            continue;
        const uint32_t column = own.on_label ? u_array_of(work, work.column_of, item)[own.u] : 0;
        const double score =
            row_of(work.emissions, item, problem.frames, frame, work.columns)[column] -
            loss_row_log_sum(&problem, *row_of(work.row_sums, item, problem.frames, frame, 1));
        loss_list_write_index(&problem.path, item, frame,
                              static_cast<int32_t>(row_of(work.class_of, item, 1, 0, work.columns)[column]));
        loss_list_write_value(&problem.frame_scores, item, frame, score);
        total += score;
    }
    return total;
}

static __global__ void __launch_bounds__(WARP) backtrace(loss_launch launched) {
    __shared__ loss_work work;
    const loss_place place = find_place(launched, &work);
    if (is_refused(work, place))
        return;
    const loss_problem &problem = work.problem;
    const loss_item item = work.items[place.item];
    const double score = has_alignment(item) ? warp_sum(follow_backpointers(work, place.item, item.lengths))
                                             : likelihood_of(item);
    for (uint32_t frame = (has_alignment(item) ? item.lengths.frames : 0) + lane_index();
         frame < problem.frames; frame += WARP) {
        loss_list_write_index(&problem.path, place.item, frame, -1);
        loss_list_write_value(&problem.frame_scores, place.item, frame, 0.0);
    }
    if (lane_index() == 0)
        loss_list_write_value(&problem.loss, place.item, 0, loss_of_likelihood(&problem, score));
}

void ctc_launch_backtrace(const loss_launch *part) {
    pdl_launch(backtrace, part->blocks, WARP, part->stream, *part);
}
