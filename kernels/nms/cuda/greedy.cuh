// Greedy suppression of one candidate per thread, best first, by one block.
//
// The first 32 that still stand settle among themselves. Every other thread then compares its candidate with
// the boxes that they kept, and so on. So a candidate only ever meets kept boxes, and a block that reaches
// its cap stops there.
#ifndef KILN_NMS_CUDA_GREEDY_CUH
#define KILN_NMS_CUDA_GREEDY_CUH

#include "kernels/nms/cuda/candidate.cuh"

constexpr uint32_t NOT_KEPT = UINT32_MAX;

struct greedy_memory {
    float4 kept_corners[NMS_WALK_KEPT], tile_corners[WARP];
    uint2 kept_tags[NMS_WALK_KEPT], tile_tags[WARP];
    uint32_t tile_class_counts[WARP];
    uint32_t overlaps[WARP]; // for each of the tile, the better ones that overlap it
    uint32_t standing[WARP]; // by warp
    uint32_t tile_kept;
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
                             nms_does_overlap(&kept, &own.box, &rules.overlap));
        }
        if (rules.class_cap != NMS_NO_CAP) {
            for (uint32_t i = 0; i < count; i++)
                own.class_count += memory.kept_tags[first + i].y == own.box.label;
            own.standing &= own.class_count < rules.class_cap;
        }
    }
}

// One warp decides the tile in rounds, and appends what it keeps.
DEVICE void settle_tile(greedy_memory &memory, uint32_t size, uint32_t kept_count,
                        const greedy_rules &rules) {
    const unsigned lane = lane_index();
    bool open = lane < size;
    const uint32_t overlaps = open ? memory.overlaps[lane] : 0;
    uint32_t classmates = 0, class_room = 1, kept = 0;
    if (rules.class_cap != NMS_NO_CAP) {
        classmates = __match_any_sync(ALL_LANES, open ? memory.tile_tags[lane].y : 0) & lanes_below();
        class_room = open ? rules.class_cap - memory.tile_class_counts[lane] : 0;
    }
    for (uint32_t undecided = lanes_where(open); undecided; undecided = lanes_where(open)) {
        bool ready = open && !((overlaps | classmates) & undecided);
        kept |= lanes_where(ready && static_cast<uint32_t>(__popc(classmates & kept)) < class_room);
        open = open && !ready && !(overlaps & kept);
    }
    uint32_t place = kept_count + __popc(kept & lanes_below());
    bool keeps = (kept >> lane & 1) && place < rules.room;
    if (keeps) {
        memory.kept_corners[place] = memory.tile_corners[lane];
        memory.kept_tags[place] = memory.tile_tags[lane];
    }
    kept = lanes_where(keeps);
    if (lane == 0)
        memory.tile_kept = kept;
}

// The candidates have met the `kept_count` boxes kept so far. Returns this one's place among the kept, or
// NOT_KEPT.
template <unsigned THREADS>
DEVICE uint32_t suppress_greedily(contender own, greedy_memory &memory, uint32_t &kept_count,
                                  const greedy_rules &rules) {
    constexpr unsigned WARPS = THREADS / WARP;
    const unsigned lane = lane_index(), warp = warp_index();
    uint32_t result = NOT_KEPT;
    while (kept_count < rules.room) {
        uint32_t standing = lanes_where(own.standing);
        if (lane == 0)
            memory.standing[warp] = __popc(standing);
        const uint32_t total = __syncthreads_count(own.standing), size = LESSER(total, WARP);
        if (size == 0)
            break;
        uint32_t rank = WARP;
        if (standing)
            rank = warp_sum(lane < warp ? memory.standing[lane] : 0U) + __popc(standing & lanes_below());
        const bool in_tile = own.standing && rank < WARP;
        if (in_tile) {
            memory.tile_corners[rank] = corners_of(own.box);
            memory.tile_tags[rank] = tags_of(own.box);
            memory.tile_class_counts[rank] = own.class_count;
            own.standing = false;
        }
        __syncthreads();

        for (unsigned row = warp; row < size; row += WARPS) {
            unsigned column = LESSER(lane, row);
            nms_box worse = join_box(memory.tile_corners[row], memory.tile_tags[row]);
            nms_box better = join_box(memory.tile_corners[column], memory.tile_tags[column]);
            uint32_t overlaps = lanes_where(lane < row && nms_suppresses(&better, &worse, &rules.overlap));
            if (lane == 0)
                memory.overlaps[row] = overlaps;
        }
        __syncthreads();
        if (warp == 0)
            settle_tile(memory, size, kept_count, rules);
        __syncthreads();

        const uint32_t kept = memory.tile_kept, first = kept_count;
        if (in_tile && (kept >> rank & 1))
            result = first + __popc(kept & ((1U << rank) - 1));
        kept_count += __popc(kept);
        if (kept_count < rules.room)
            meet_kept(own, memory, first, kept_count, rules);
    }
    return result;
}

#endif
