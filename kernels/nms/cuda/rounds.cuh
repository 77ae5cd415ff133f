// Decides a tile from its suppressors, a group of 1,024 candidates at a time, in rounds. A candidate is open
// until a suppressor is kept, which drops it, or all are dropped, which keeps it. A thread has one candidate
// of the group, and a warp one word.
#ifndef KILN_NMS_CUDA_ROUNDS_CUH
#define KILN_NMS_CUDA_ROUNDS_CUH

#include "kernels/nms/cuda/tile.cuh"

constexpr unsigned ROUND_GROUP = NMS_SHORT_TILE;

// The states are bits, so that one `or` sums up a candidate's suppressors.
enum : uint8_t { IS_DROPPED = 0, IS_OPEN = 1, IS_KEPT = 2 };

struct decisions {
    uint8_t states[NMS_NO_SUPPRESSOR + 1];
    uint32_t kept[NMS_TILE / WARP]; // a bit for each candidate of a finished group
};

struct pending {
    nms_suppressors suppressors;
    bool open;
};

// The interface of a class cap, here for no cap. Each argument is a mask of lanes in the candidate's word.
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

DEVICE pending load_pending(const nms_tiled &tiled, uint32_t index, uint32_t length) {
    if (index >= length)
        return {};
    return {in_global_memory(tiled.suppressors)[index], in_global_memory(tiled.class_kept)[index] != DROPPED};
}

// The candidate in `lane` has more suppressors than its list holds, so the warp searches for the next one
// that is not dropped.
template <bool PLAIN>
DEVICE void scan_on(pending &own, uint32_t &unscanned, unsigned lane, const nms_tiled &tiled,
                    const decisions &known, uint32_t own_word) {
    const nms_box box = tile_box(tiled, own_word * WARP + lane);
    uint32_t word = from_lane(unscanned, lane), found = IS_DROPPED;
    for (; word < own_word; word++) {
        const uint32_t other = word * WARP + lane_index(), state = known.states[other];
        const bool blocks =
            state != IS_DROPPED && suppresses<PLAIN>(tile_box(tiled, other), box, tiled.overlap);
        if ((found = warp_or(blocks ? state : 0)))
            break;
    }
    if (lane_index() == lane) {
        own.open = !(found & IS_KEPT);
        unscanned = word;
    }
}

// Every lane calls it. A round's time goes on these loads, and most lists are short.
DEVICE uint32_t states_of_listed(const pending &own, const decisions &known) {
    constexpr unsigned AT_ONCE = 5;
    uint32_t states = IS_DROPPED;
#pragma unroll
    for (unsigned first = 0; first < NMS_LISTED_SUPPRESSORS; first += AT_ONCE) {
        const bool has_more = own.open && own.suppressors.listed[first] != NMS_NO_SUPPRESSOR;
        if (!lanes_where(has_more))
            break;
#pragma unroll
        for (unsigned k = first; k < first + AT_ONCE && k < NMS_LISTED_SUPPRESSORS; k++)
            states |= has_more ? known.states[own.suppressors.listed[k]] : 0;
    }
    return states;
}

// Returns how many candidates the group keeps. Rounds within a warp need no barrier, so each round of the
// block decides at least a whole word.
template <bool PLAIN, typename Cap>
DEVICE uint32_t decide_group(pending own, Cap cap, const nms_tiled &tiled, decisions &known, uint32_t word) {
    const uint32_t last_listed = own.suppressors.listed[NMS_LISTED_SUPPRESSORS - 1],
                   in_word = own.suppressors.in_word;
    uint32_t unscanned = last_listed == NMS_NO_SUPPRESSOR
                             ? word
                             : last_listed / WARP; // the first word that the list does not cover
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
            scan_on<PLAIN>(own, unscanned, __ffs(static_cast<int>(lanes)) - 1, tiled, known, word);

        const bool is_clear = !listed && unscanned == word;
        for (uint32_t ready = ALL_LANES; ready;) {
            undecided = lanes_where(own.open);
            ready = lanes_where(own.open && is_clear && !(in_word & undecided) &&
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
    uint32_t groups, kept;
};

// Decides group after group, and stops at the one that fills the cap.
template <typename Decide>
DEVICE round_progress decide_groups(const nms_tiled &tiled, decisions &known, uint32_t length,
                                    Decide decide) {
    round_progress done = {0, 0};
    pending next = load_pending(tiled, threadIdx.x, length);
    if (threadIdx.x == 0)
        known.states[NMS_NO_SUPPRESSOR] = IS_DROPPED;
    for (; done.groups * ROUND_GROUP < length && done.kept < tiled.cap - tiled.kept_count; done.groups++) {
        const pending own = next;
        next = load_pending(tiled, (done.groups + 1) * ROUND_GROUP + threadIdx.x, length);
        done.kept += decide(own, done.groups * WARP + warp_index());
    }
    return done;
}

template <bool PLAIN>
DEVICE round_progress decide_in_rounds(const nms_tiled &tiled, decisions &known, uint32_t length) {
    return decide_groups(tiled, known, length, [&](const pending &own, uint32_t word) {
        return decide_group<PLAIN>(own, no_class_cap{}, tiled, known, word);
    });
}

#endif
