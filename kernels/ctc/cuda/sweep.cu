// The CTC lattice. A lane has two states: a blank, and the label after it. The backward sweep is the forward
// sweep of the reversed frames and labels. A last step with no frame joins the two ways to end.
#include "kernels/ctc/cuda/stages.h"
#include "kernels/loss/cuda/sweep.cuh"

struct ctc_lane {
    using input = loss_pair;

    const double *emissions; // of the next frame to fetch
    int64_t emission_step;
    uint32_t frames;
    uint32_t position, column; // of the label, if there is one
    bool has_blank, has_label, may_skip;

    __device__ __forceinline__ ctc_lane(const loss_work &work, const sweep_tile &tile, loss_lengths lengths) {
        const bool backward = tile.direction == LOSS_BACKWARD;
        const uint32_t *column_of = lanes_of(work, work.column_of, tile.item);
        frames = lengths.frames;
        has_blank = tile.lane <= lengths.labels;
        has_label = tile.lane < lengths.labels;
        position = backward ? lengths.labels - 1 - tile.lane : tile.lane;
        column = has_label ? column_of[position] : 0;
        may_skip = has_label && tile.lane > 0 && column != column_of[backward ? position + 1 : position - 1];
        emission_step = backward ? -static_cast<int64_t>(work.columns) : work.columns;
        emissions = row_of(work.emissions, tile.item, work.problem.frames, 0, work.columns) +
                    frame_at(tile.begin, backward) * work.columns;
    }

    __device__ __forceinline__ int64_t frame_at(uint32_t step, bool backward) const {
        return backward ? static_cast<int64_t>(frames) - 1 - step : step;
    }

    // Lanes past the labels compute on, and nothing reads what they find.
    __device__ __forceinline__ input fetch(uint32_t step) {
        input found = {0.0, 0.0};
        if (step < frames)
            found = {emissions[0], emissions[column]};
        emissions += emission_step;
        return found;
    }
};

// Forward sums are stored with their frame's emission, and backward sums without. Either is stored at its
// blank's position, so a backward label lies one place after its own.
template <bool EXACT> struct summing_lane : ctc_lane {
    loss_pair *stored;
    int64_t stored_step;
    uint32_t stored_frames;
    bool backward;

    __device__ __forceinline__ summing_lane(const loss_work &work, const sweep_tile &tile,
                                            loss_lengths lengths)
        : ctc_lane(work, tile, lengths) {
        backward = tile.direction == LOSS_BACKWARD;
        stored_frames = work.directions == 2 && has_blank ? frames : 0;
        stored_step = backward ? -static_cast<int64_t>(work.lanes) : work.lanes;
        stored = frame_of(work, work.states[tile.direction], tile.item, 0) +
                 frame_at(tile.begin, backward) * work.lanes +
                 (backward && has_blank ? lengths.labels - tile.lane : tile.lane);
    }

    __device__ __forceinline__ void advance(uint32_t step, input emitted, double from_left,
                                            loss_pair &state) {
        const double blank = log_add(state.blank, from_left, EXACT);
        const double label = log_add_three(state.label, state.blank, may_skip ? from_left : LOG_ZERO, EXACT);
        state = {blank + emitted.blank, label + emitted.label};
        if (step < stored_frames)
            *stored = backward ? loss_pair{blank, label} : state;
        stored += stored_step;
    }
};

// A tie stays in its state, but for the end, which is on the last label.
struct choosing_lane : ctc_lane {
    uint8_t *moves;
    uint32_t lanes;

    __device__ __forceinline__ choosing_lane(const loss_work &work, const sweep_tile &tile,
                                             loss_lengths lengths)
        : ctc_lane(work, tile, lengths),
          moves(row_of(work.moves, tile.item, work.steps, tile.begin, work.lanes) + tile.lane),
          lanes(work.lanes) {
    }

    __device__ __forceinline__ void advance(uint32_t step, input emitted, double from_left,
                                            loss_pair &state) {
        const bool blank_moved = from_left > state.blank || (step == frames && from_left == state.blank);
        const bool skipped = may_skip && blank_moved;
        const double entering = skipped ? from_left : state.blank;
        const bool label_moved = entering > state.label;
        state = {(blank_moved ? from_left : state.blank) + emitted.blank,
                 (label_moved ? entering : state.label) + emitted.label};
        if (has_blank)
            *moves =
                blank_moved * CTC_BLANK_MOVED | label_moved * CTC_LABEL_MOVED | skipped * CTC_LABEL_SKIPPED;
        moves += lanes;
    }
};

template <typename Lane, unsigned DEPTH>
static __global__ void __launch_bounds__(LOSS_WIDEST_CHUNK) sweep_ctc(loss_launch launched) {
    __shared__ loss_work work;
    const loss_place place = find_place(launched, &work);
    if (is_refused(work, place))
        return;
    loss_item &item = work.items[place.item];
    const loss_lengths lengths = item.lengths;
    sweep_tile tile;
    if (!find_tile(&tile, launched, work, place, item, lengths.frames + 1, lengths.frames + 1))
        return;
    Lane lane(work, tile, lengths);
    const loss_pair state = sweep<DEPTH>(work, tile, lane);
    if (!tile.pauses && tile.direction == LOSS_FORWARD && tile.lane == lengths.labels)
        item.log_likelihood = state.blank;
}

void ctc_launch_sweep(const loss_launch *part) {
    pdl_launch(part->dtype == KILN_F64 ? sweep_ctc<summing_lane<true>, SWEEP_DEPTH<true>>
                                       : sweep_ctc<summing_lane<false>, SWEEP_DEPTH<false>>,
               part->blocks, part->chunk_lanes, part->stream, *part);
}

void ctc_launch_best_sweep(const loss_launch *part) {
    pdl_launch(sweep_ctc<choosing_lane, SWEEP_DEPTH<false>>, part->blocks, part->chunk_lanes, part->stream,
               *part);
}
