// Prefix beam search. A block keeps an item's beam in shared memory, and ranks each frame's candidates by
// counting.
#include "kernels/decode/beam.h"
#include "kernels/decode/cuda/item.cuh"

struct search_memory {
    decode_entry entries[2][LOSS_MAX_BEAM], stays[LOSS_MAX_BEAM];
    decode_class classes[LOSS_MAX_BEAM + 1];
    decode_extension extensions[DECODE_MAX_CANDIDATES]; // by candidate, as are the keys
    uint64_t keys[DECODE_MAX_CANDIDATES + 1]; // they are loaded in pairs, so the last needs a neighbour
    uint32_t ranks[LOSS_MAX_BEAM];            // of the entries as they stay
    uint32_t winners[LOSS_MAX_BEAM];          // the candidates, by rank
    uint32_t candidates;
};

// Keys are in the order of the scores, and integers compare faster than float64. No path at all has the key
// 0.
DEVICE uint64_t key_of(double score) {
    const uint64_t bits = bits_of_double(score + 0.0);
    return !(score > LOG_ZERO) ? 0 : bits >> 63 ? ~bits : bits | UINT64_C(1) << 63;
}

// The whole block calls these three.

DEVICE void list_extensions(search_memory &memory, uint32_t width) {
    uint32_t first = width;
    for (uint32_t entry = 0; entry < width; first += decode_extensions_of(width, entry++))
        for (uint32_t rank = threadIdx.x; rank < decode_extensions_of(width, entry); rank += LOSS_THREADS)
            memory.extensions[first + rank] = {static_cast<uint8_t>(entry), static_cast<uint8_t>(rank)};
    if (threadIdx.x == 0)
        memory.candidates = first;
    __syncthreads();
}

// The stays take the last threads, so that their long sums run beside the extensions.
DEVICE void score_candidates(search_memory &memory, const loss_work &work, uint32_t item, uint32_t frame,
                             decode_beam beam) {
    const uint32_t width = work.problem.decoding.beam, own = LOSS_THREADS - 1 - threadIdx.x;
    const decode_class *classes = classes_of(work, item, frame);
    if (own < width) {
        double total = LOG_ZERO;
        if (own < beam.count) {
            const decode_frame found = frames_of(work, item)[frame];
            const decode_entry stay =
                decode_stay(beam, own, found.blank,
                            decode_repeat_score(&work.problem, item, frame, &found, &beam.entries[own]));
            memory.stays[own] = stay;
            total = stay.total;
        }
        memory.keys[own] = key_of(total);
    }
    for (uint32_t candidate = width + threadIdx.x; candidate < memory.candidates; candidate += LOSS_THREADS) {
        const decode_extension extension = memory.extensions[candidate];
        const decode_class by = classes[extension.rank];
        const bool is_new =
            extension.entry < beam.count && !decode_is_in_beam(beam, extension.entry, by.index);
        memory.keys[candidate] =
            is_new ? key_of(decode_extended_score(&beam.entries[extension.entry], by)) : 0;
        if (extension.entry == 0)
            memory.classes[extension.rank] = by;
    }
    __syncthreads();
}

// Returns how many go on.
DEVICE uint32_t rank_candidates(search_memory &memory, uint32_t width) {
    const uint32_t candidates = memory.candidates;
    uint32_t count = 0;
    for (uint32_t first = 0; first < candidates; first += LOSS_THREADS) {
        const uint32_t candidate = first + threadIdx.x;
        const uint64_t key = candidate < candidates ? memory.keys[candidate] : 0;
        uint32_t rank = 0;
#pragma unroll 8
        for (uint32_t other = 0; key != 0 && other < candidates; other++)
            rank += memory.keys[other] >= key + (other >= candidate);
        const bool wins = key != 0 && rank < width;
        if (wins)
            memory.winners[rank] = candidate;
        if (candidate < width)
            memory.ranks[candidate] = wins ? rank : DECODE_NONE;
        count += __syncthreads_count(wins);
    }
    return count;
}

DEVICE decode_beam advance(search_memory &memory, const loss_work &work, uint32_t item, uint32_t frame,
                           decode_beam beam, decode_token *tokens) {
    const uint32_t width = work.problem.decoding.beam, place = threadIdx.x;
    decode_entry *entries = memory.entries[beam.entries == memory.entries[0]];
    score_candidates(memory, work, item, frame, beam);
    const decode_beam next = {entries, rank_candidates(memory, width)};
    if (place < next.count) {
        const uint32_t candidate = memory.winners[place];
        const decode_extension extension =
            candidate < width ? decode_extension{} : memory.extensions[candidate];
        entries[place] = decode_keep(
            candidate < width ? memory.stays[candidate]
                              : decode_extend(beam, extension.entry, memory.classes[extension.rank]),
            memory.ranks, tokens, frame * width + place);
    }
    __syncthreads();
    const uint32_t parent = place < next.count ? decode_find_parent(next, place, tokens) : DECODE_NONE;
    __syncthreads();
    if (place < next.count)
        entries[place].parent = parent;
    __syncthreads();
    return next;
}

// A long item takes several wavefronts, and its beam waits between them in global memory.
static __global__ void __launch_bounds__(LOSS_THREADS) search(loss_launch launched) {
    __shared__ loss_work work;
    __shared__ search_memory memory;
    const loss_place place = find_place(launched, &work);
    if (is_refused(work, place))
        return;
    const loss_problem &problem = work.problem;
    const loss_item item = work.items[place.item];
    const uint32_t width = problem.decoding.beam, frames = item.nonfinite ? 0 : item.lengths.frames;
    const uint32_t first = launched.wavefront * launched.wavefront_steps,
                   end = LESSER(first + launched.wavefront_steps, frames);
    if (first > 0 && first >= frames)
        return;
    decode_token *tokens = row_of(work.tokens, place.item, problem.frames, 0, width);
    decode_entry *waiting = row_of(work.entries, place.item, 1, 0, width);
    decode_beam beam = {memory.entries[0], first > 0 ? item.columns : 1};
    if (threadIdx.x < beam.count)
        memory.entries[0][threadIdx.x] = first > 0 ? waiting[threadIdx.x] : decode_first_entry();
    list_extensions(memory, width);
    for (uint32_t frame = first; frame < end; frame++)
        beam = advance(memory, work, place.item, frame, beam, tokens);
    if (end < frames) {
        if (threadIdx.x < beam.count)
            waiting[threadIdx.x] = beam.entries[threadIdx.x];
        if (threadIdx.x == 0)
            work.items[place.item].columns = beam.count;
        return;
    }
    const double log_sums = log_sums_of(work, place.item, item);
    uint32_t *lengths = memory.winners;
    if (threadIdx.x < problem.decoding.nbest)
        lengths[threadIdx.x] = decode_write_entry(&problem, place.item, beam, threadIdx.x, tokens, log_sums);
    __syncthreads();
    for (uint32_t hypothesis = 0; hypothesis < problem.decoding.nbest; hypothesis++)
        pad_hypothesis(problem, place.item, hypothesis, lengths[hypothesis]);
}

void decode_launch_search(const loss_launch *part) {
    pdl_launch(search, part->blocks, LOSS_THREADS, part->stream, *part);
}
