// Decides a wave from its blockers, a tile at a time and in rounds: a candidate is dropped once a blocker is
// kept, and kept once all are dropped. A thread has one candidate of the tile, and a warp one word.
#ifndef KILN_NMS_CUDA_ROUNDS_CUH
#define KILN_NMS_CUDA_ROUNDS_CUH

#include "kernels/nms/cuda/sweep.cuh"

constexpr unsigned ROUND_TILE = NMS_SHORT_WAVE;

// Bits, so that one `or` sums up a candidate's blockers.
enum : uint8_t { IS_DROPPED = 0, IS_OPEN = 1, IS_KEPT = 2 };

struct verdicts {
    uint8_t states[NMS_NOBODY + 1];
    uint32_t kept[NMS_WAVE / WARP]; // a bit for each candidate of a finished tile
};

struct waiter {
    nms_blockers blockers;
    bool open;
};

// What the rounds ask of a class cap. Its arguments are lanes of the candidate's word.
struct no_class_cap {
    // Tells the other words, which see it when they look after the next barrier.
    __device__ void publish(uint32_t /*kept*/, uint32_t /*open*/) const {
    }

    __device__ void look() const {
    }

    __device__ bool is_reached(uint32_t /*kept*/) const {
        return false;
    }

    __device__ bool may_be_reached(uint32_t /*kept_or_open*/) const {
        return false;
    }
};

DEVICE waiter load_waiter(const nms_sweep &sweep, uint32_t index, uint32_t length) {
    if (index >= length)
        return {};
    return {in_global_memory(sweep.blockers)[index], in_global_memory(sweep.notes)[index] != DROPPED};
}

// The warp looks past a full list for the candidate in `lane`, up to the first overlap that is not dropped.
template <bool PLAIN>
DEVICE void scan_on(waiter &own, uint32_t &unscanned, unsigned lane, const nms_sweep &sweep,
                    const verdicts &known, uint32_t own_word) {
    const nms_box box = wave_box(sweep, own_word * WARP + lane);
    uint32_t word = from_lane(unscanned, lane), found = IS_DROPPED;
    for (; word < own_word; word++) {
        const uint32_t other = word * WARP + lane_index(), state = known.states[other];
        const bool blocks =
            state != IS_DROPPED && suppresses<PLAIN>(wave_box(sweep, other), box, sweep.overlap);
        if ((found = warp_or(blocks ? state : 0)))
            break;
    }
    if (lane_index() == lane) {
        own.open = !(found & IS_KEPT);
        unscanned = word;
    }
}

// Every lane calls it. A round's time goes on these loads, and most lists are short.
DEVICE uint32_t states_of_listed(const waiter &own, const verdicts &known) {
    constexpr unsigned AT_ONCE = 5;
    uint32_t states = IS_DROPPED;
#pragma unroll
    for (unsigned first = 0; first < NMS_LISTED; first += AT_ONCE) {
        const bool has_more = own.open && own.blockers.listed[first] != NMS_NOBODY;
        if (!lanes_where(has_more))
            break;
#pragma unroll
        for (unsigned k = first; k < first + AT_ONCE && k < NMS_LISTED; k++)
            states |= has_more ? known.states[own.blockers.listed[k]] : 0;
    }
    return states;
}

// Rounds within a warp need no barrier, so each round of the block decides at least a whole word. Returns how
// many the tile keeps.
template <bool PLAIN, typename Cap>
DEVICE uint32_t decide_tile(waiter own, Cap cap, const nms_sweep &sweep, verdicts &known, uint32_t word) {
    const uint32_t last_listed = own.blockers.listed[NMS_LISTED - 1], in_word = own.blockers.in_word;
    uint32_t unscanned =
        last_listed == NMS_NOBODY ? word : last_listed / WARP; // the first word with blockers past the list
    uint32_t kept = 0, undecided = lanes_where(own.open);
    auto publish = [&] {
        known.states[word * WARP + lane_index()] = own.open                   ? IS_OPEN
                                                   : kept >> lane_index() & 1 ? IS_KEPT
                                                                              : IS_DROPPED;
        cap.publish(kept, undecided);
    };
    do {
        publish();
        __syncthreads();
        if (!undecided)
            continue;
        const uint32_t listed = states_of_listed(own, known);
        if (own.open && cap.may_be_reached(kept | undecided))
            cap.look();
        own.open &= !(listed & IS_KEPT) && !cap.is_reached(kept);
        for (uint32_t lanes = lanes_where(own.open && !listed && unscanned < word); lanes; lanes &= lanes - 1)
            scan_on<PLAIN>(own, unscanned, __ffs(static_cast<int>(lanes)) - 1, sweep, known, word);

        const bool unblocked = !listed && unscanned == word;
        for (uint32_t ready = ALL_LANES; ready;) {
            undecided = lanes_where(own.open);
            ready = lanes_where(own.open && unblocked && !(in_word & undecided) &&
                                !cap.may_be_reached(kept | undecided));
            kept |= ready;
            own.open = own.open && !(ready >> lane_index() & 1) && !(in_word & kept) && !cap.is_reached(kept);
        }
    } while (__syncthreads_or(undecided != 0));
    publish();
    if (lane_index() == 0)
        known.kept[word] = kept;
    return __syncthreads_count(kept >> lane_index() & 1);
}

struct round_progress {
    uint32_t tiles, kept;
};

// Stops at the tile that fills the cap.
template <typename Decide>
DEVICE round_progress decide_tiles(const nms_sweep &sweep, verdicts &known, uint32_t length, Decide decide) {
    round_progress done = {0, 0};
    waiter next = load_waiter(sweep, threadIdx.x, length);
    if (threadIdx.x == 0)
        known.states[NMS_NOBODY] = IS_DROPPED;
    for (; done.tiles * ROUND_TILE < length && done.kept < sweep.cap - sweep.kept_count; done.tiles++) {
        const waiter own = next;
        next = load_waiter(sweep, (done.tiles + 1) * ROUND_TILE + threadIdx.x, length);
        done.kept += decide(own, done.tiles * WARP + warp_index());
    }
    return done;
}

template <bool PLAIN>
DEVICE round_progress decide_in_rounds(const nms_sweep &sweep, verdicts &known, uint32_t length) {
    return decide_tiles(sweep, known, length, [&](const waiter &own, uint32_t word) {
        return decide_tile<PLAIN>(own, no_class_cap{}, sweep, known, word);
    });
}

#endif
