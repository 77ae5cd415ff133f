// CTC's alpha, beta and Viterbi recursions, in logarithms. Each u has two states: a blank, and the label
// after it. Beta is alpha over the reversed frames and labels. One extra step joins the two end states.
#include "kernels/ctc/cuda/stages.h"
#include "kernels/loss/cuda/wavefront.cuh"

struct ctc_base_recursion {
    using input = loss_pair;

    const double *emissions; // of the next frame to fetch
    int64_t emission_step;
    uint32_t frames;
    uint32_t position, column; // of the label, if there is one
    bool has_blank, has_label, may_skip;

    __device__ __forceinline__ ctc_base_recursion(const loss_work &work, const wavefront_tile &tile,
                                                  loss_lengths lengths) {
        const bool backward = tile.direction == LOSS_BACKWARD;
        const uint32_t *column_of = u_array_of(work, work.column_of, tile.item);
        frames = lengths.frames;
        has_blank = tile.u <= lengths.labels;
        has_label = tile.u < lengths.labels;
        position = backward ? lengths.labels - 1 - tile.u : tile.u;
        column = has_label ? column_of[position] : 0;
        may_skip = has_label && tile.u > 0 && column != column_of[backward ? position + 1 : position - 1];
        emission_step = backward ? -static_cast<int64_t>(work.columns) : work.columns;
        emissions = row_of(work.emissions, tile.item, work.problem.frames, 0, work.columns) +
                    frame_at(tile.begin, backward) * work.columns;
    }

    __device__ __forceinline__ int64_t frame_at(uint32_t step, bool backward) const {
        return backward ? static_cast<int64_t>(frames) - 1 - step : step;
    }

    // Threads past the last label keep computing, and nothing reads their results.
    __device__ __forceinline__ input fetch(uint32_t step) {
        input found = {0.0, 0.0};
        if (step < frames)
            found = {emissions[0], emissions[column]};
        emissions += emission_step;
        return found;
    }
};

// Alpha is stored with its frame's emission, and beta without. A pair is stored at its blank's u, so a
// label's beta lies one place after its alpha.
template <bool EXACT> struct sum_recursion : ctc_base_recursion {
    loss_pair *stored;
    int64_t stored_step;
    uint32_t stored_frames;
    bool backward;

    __device__ __forceinline__ sum_recursion(const loss_work &work, const wavefront_tile &tile,
                                             loss_lengths lengths)
        : ctc_base_recursion(work, tile, lengths) {
        backward = tile.direction == LOSS_BACKWARD;
        stored_frames = work.directions == 2 && has_blank ? frames : 0;
        stored_step = backward ? -static_cast<int64_t>(work.u_count) : work.u_count;
        stored = frame_of(work, work.states[tile.direction], tile.item, 0) +
                 frame_at(tile.begin, backward) * work.u_count +
                 (backward && has_blank ? lengths.labels - tile.u : tile.u);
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

// On a tie the path stays in its state, except at the end, where it takes the last label.
struct viterbi_recursion : ctc_base_recursion {
    uint8_t *moves;
    uint32_t u_count;

    __device__ __forceinline__ viterbi_recursion(const loss_work &work, const wavefront_tile &tile,
                                                 loss_lengths lengths)
        : ctc_base_recursion(work, tile, lengths),
          moves(row_of(work.moves, tile.item, work.steps, tile.begin, work.u_count) + tile.u),
          u_count(work.u_count) {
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
        moves += u_count;
    }
};

template <typename Recursion, unsigned DEPTH>
static __global__ void __launch_bounds__(LOSS_WIDEST_CHUNK) ctc_alpha_beta(loss_launch launched) {
    __shared__ loss_work work;
    const loss_place place = find_place(launched, &work);
    if (is_refused(work, place))
        return;
    loss_item &item = work.items[place.item];
    const loss_lengths lengths = item.lengths;
    wavefront_tile tile;
    if (!find_tile(&tile, launched, work, place, item, lengths.frames + 1, lengths.frames + 1))
        return;
    Recursion recursion(work, tile, lengths);
    const loss_pair state = run_tile<DEPTH>(work, tile, recursion);
    if (!tile.pauses && tile.direction == LOSS_FORWARD && tile.u == lengths.labels)
        item.log_likelihood = state.blank;
}

void ctc_launch_alpha_beta(const loss_launch *part) {
    pdl_launch(part->dtype == KILN_F64 ? ctc_alpha_beta<sum_recursion<true>, PREFETCH_STEPS<true>>
                                       : ctc_alpha_beta<sum_recursion<false>, PREFETCH_STEPS<false>>,
               part->blocks, part->chunk_width, part->stream, *part);
}

void ctc_launch_viterbi(const loss_launch *part) {
    pdl_launch(ctc_alpha_beta<viterbi_recursion, PREFETCH_STEPS<false>>, part->blocks, part->chunk_width,
               part->stream, *part);
}
