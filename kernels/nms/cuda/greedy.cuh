// Greedy suppression of one candidate per thread, best first, by one block.
//
// The first few that still stand, a tile, settle among themselves. Every other thread then compares its
// candidate with the boxes that they kept, and so on. So a candidate only ever meets kept boxes, and a block
// that reaches its cap stops there.
#ifndef KILN_NMS_CUDA_GREEDY_CUH
#define KILN_NMS_CUDA_GREEDY_CUH

#include "kernels/nms/cuda/candidate.cuh"

// Barriers and one warp's turn cost a tile the same at any size, so a large block takes large ones.
constexpr unsigned THREADS_PER_TILE_PLACE = 8;
constexpr unsigned LARGEST_TILE = 1024 / THREADS_PER_TILE_PLACE;

struct greedy_memory {
    float4 kept_corners[NMS_WALK_KEPT], tile_corners[LARGEST_TILE];
    uint2 kept_tags[NMS_WALK_KEPT], tile_tags[LARGEST_TILE];
    uint32_t tile_notes[LARGEST_TILE]; // a class count on the way in; a place among the kept on the way out
    uint32_t overlaps[LARGEST_TILE / WARP]
                     [LARGEST_TILE]; // for each of the tile, the better ones that overlap it
    uint32_t standing[WARP];         // by warp
    uint32_t kept_count;
};

struct greedy_rules {
    nms_overlap overlap;
    uint32_t class_cap;
    uint32_t room;        // for kept boxes in all; at most NMS_WALK_KEPT
    bool several_classes; // that do not suppress each other
};

struct contender {
    nms_box box;
    uint32_t class_count; // kept boxes of its class so far
    bool standing;
};

DEVICE nms_box kept_box(const greedy_memory &memory, uint32_t index) {
    return join_box(memory.kept_corners[index], memory.kept_tags[index]);
}

// Which of `count` kept boxes may be of this lane's class: a few votes compare the low bits of all their
// labels.
DEVICE uint32_t likely_classmates(const greedy_memory &memory, uint32_t first, uint32_t count,
                                  uint32_t label) {
    const uint32_t theirs = lane_index() < count ? memory.kept_tags[first + lane_index()].y : 0;
    uint32_t alike = ALL_LANES >> (WARP - count);
#pragma unroll
    for (unsigned bit = 0; bit < 7; bit++)
        alike &= lanes_where(theirs >> bit & 1) ^ ((label >> bit & 1) - 1);
    return alike;
}

// Every lane of the warp calls this, for the kept boxes from `first` up to `end`.
template <bool PLAIN>
DEVICE void meet_kept(contender &own, const greedy_memory &memory, uint32_t first, uint32_t end,
                      const greedy_rules &rules) {
    for (; first < end && lanes_where(own.standing); first += WARP) {
        const uint32_t count = LESSER(end - first, WARP);
        uint32_t near = 0;
        if (rules.several_classes) {
            uint32_t alike = likely_classmates(memory, first, count, own.box.label);
            for (alike = own.standing ? alike : 0; alike;) {
                // Two at a time, so that their loads overlap.
                const uint32_t low = __ffs(static_cast<int>(alike)) - 1,
                               high = 31 - __clz(static_cast<int>(alike));
                const nms_box one = kept_box(memory, first + low), other = kept_box(memory, first + high);
                near |= static_cast<uint32_t>(nms_may_overlap(&one, &own.box)) << low;
                near |= static_cast<uint32_t>(nms_may_overlap(&other, &own.box)) << high;
                alike &= ~(1U << low | 1U << high);
            }
        } else {
#pragma unroll 4
            for (uint32_t i = 0; i < count; i++) {
                const nms_box kept = kept_box(memory, first + i);
                near |= static_cast<uint32_t>(nms_may_overlap(&kept, &own.box)) << i;
            }
        }
        for (; near && own.standing; near &= near - 1) {
            const nms_box kept = kept_box(memory, first + __ffs(static_cast<int>(near)) - 1);
            own.standing = !(nms_compete(&kept, &own.box, &rules.overlap) &&
                             does_overlap<PLAIN>(kept, own.box, rules.overlap));
        }
        if (rules.class_cap != NMS_NO_CAP) {
            for (uint32_t i = 0; i < count; i++)
                own.class_count += memory.kept_tags[first + i].y == own.box.label;
            own.standing &= own.class_count < rules.class_cap;
        }
    }
}

DEVICE nms_box tile_box(const greedy_memory &memory, uint32_t index) {
    return join_box(memory.tile_corners[index], memory.tile_tags[index]);
}

// Each thread takes one box of the tile past a few others, so that the exact test runs only for its near
// ones.
template <unsigned TILE, bool PLAIN>
DEVICE void compare_tile(greedy_memory &memory, uint32_t size, const greedy_rules &rules) {
    constexpr unsigned COLUMNS = TILE / THREADS_PER_TILE_PLACE;
    const uint32_t row = threadIdx.x % TILE, first = threadIdx.x / TILE * COLUMNS;
    if (row >= size || first >= row)
        return;
    const nms_box worse = tile_box(memory, row);
    uint32_t near = 0, overlaps = 0;
#pragma unroll
    for (unsigned k = 0; k < COLUMNS; k++) {
        const nms_box better = tile_box(memory, LESSER(first + k, size - 1));
        const bool may = nms_may_overlap(&better, &worse),
                   competes = nms_compete(&better, &worse, &rules.overlap);
        near |= static_cast<uint32_t>(may && competes) << k;
    }
    for (near &= (1U << LESSER(row - first, COLUMNS)) - 1; near; near &= near - 1) {
        const uint32_t k = __ffs(static_cast<int>(near)) - 1;
        const nms_box better = tile_box(memory, first + k);
        overlaps |= static_cast<uint32_t>(does_overlap<PLAIN>(better, worse, rules.overlap)) << k;
    }
    if (overlaps)
        atomicOr(&memory.overlaps[first / WARP][row], overlaps << first % WARP);
}

// Decides 32 candidates in rounds, and returns the lanes kept. One that is not open is dropped already.
DEVICE uint32_t settle_lanes(bool open, uint32_t overlaps, uint32_t classmates, uint32_t class_room) {
    uint32_t kept = 0;
    for (uint32_t undecided = lanes_where(open); undecided; undecided = lanes_where(open)) {
        bool ready = open && !((overlaps | classmates) & undecided);
        kept |= lanes_where(ready && static_cast<uint32_t>(__popc(classmates & kept)) < class_room);
        open = open && !ready && !(overlaps & kept);
    }
    return kept;
}

// One warp decides the tile, and appends what it keeps.
template <unsigned WORDS>
DEVICE void settle_tile(greedy_memory &memory, uint32_t size, uint32_t kept_before,
                        const greedy_rules &rules) {
    uint32_t kept[WORDS] = {}, kept_count = kept_before;
#pragma unroll
    for (unsigned word = 0; word < WORDS; word++) {
        if (word * WARP >= size)
            break;
        const uint32_t own = word * WARP + lane_index(), row = LESSER(own, size - 1);
        const nms_box box = tile_box(memory, row);
        uint32_t overlapped = 0, classmates = 0, class_room = 1;
#pragma unroll
        for (unsigned earlier = 0; earlier < word; earlier++)
            overlapped |= memory.overlaps[earlier][row] & kept[earlier];
        if (rules.class_cap != NMS_NO_CAP) {
            class_room = own < size ? rules.class_cap - memory.tile_notes[own] : 0;
            __syncwarp();
            for (uint32_t i = kept_before; i < kept_count; i++)
                class_room -= class_room > 0 && memory.kept_tags[i].y == box.label;
            classmates = __match_any_sync(ALL_LANES, box.label) & lanes_below();
        }
        kept[word] =
            settle_lanes(own < size && !overlapped, memory.overlaps[word][row], classmates, class_room);

        const uint32_t place = kept_count + __popc(kept[word] & lanes_below());
        const bool keeps = (kept[word] >> lane_index() & 1) && place < rules.room;
        if (keeps) {
            memory.kept_corners[place] = corners_of(box);
            memory.kept_tags[place] = tags_of(box);
        }
        memory.tile_notes[own] = keeps ? place : NOT_KEPT;
        kept_count = LESSER(kept_count + __popc(kept[word]), rules.room);
    }
    if (lane_index() == 0)
        memory.kept_count = kept_count;
}

// The candidates have met the `kept_count` boxes kept so far. Returns this one's place among the kept, or
// NOT_KEPT.
template <unsigned THREADS, bool PLAIN>
DEVICE uint32_t suppress_greedily(contender own, greedy_memory &memory, uint32_t &kept_count,
                                  const greedy_rules &rules) {
    constexpr unsigned TILE = THREADS / THREADS_PER_TILE_PLACE;
    const unsigned lane = lane_index(), warp = warp_index();
    uint32_t result = NOT_KEPT;
    while (kept_count < rules.room) {
        uint32_t standing = lanes_where(own.standing);
        if (lane == 0)
            memory.standing[warp] = __popc(standing);
        const uint32_t total = __syncthreads_count(own.standing), size = LESSER(total, TILE);
        if (size == 0)
            break;
        uint32_t rank = TILE;
        if (standing)
            rank = warp_sum(lane < warp ? memory.standing[lane] : 0U) + __popc(standing & lanes_below());
        const bool in_tile = own.standing && rank < TILE;
        if (in_tile) {
            memory.tile_corners[rank] = corners_of(own.box);
            memory.tile_tags[rank] = tags_of(own.box);
            memory.tile_notes[rank] = own.class_count;
            for (unsigned word = 0; word < TILE / WARP; word++)
                memory.overlaps[word][rank] = 0;
            own.standing = false;
        }
        __syncthreads();

        compare_tile<TILE, PLAIN>(memory, size, rules);
        __syncthreads();
        if (warp == 0)
            settle_tile<TILE / WARP>(memory, size, kept_count, rules);
        __syncthreads();

        const uint32_t first = kept_count;
        result = in_tile ? memory.tile_notes[rank] : result;
        kept_count = memory.kept_count;
        if (kept_count < rules.room)
            meet_kept<PLAIN>(own, memory, first, kept_count, rules);
    }
    return result;
}

#endif
