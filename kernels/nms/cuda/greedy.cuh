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
    uint32_t room; // for kept boxes in all; at most NMS_WALK_KEPT
};

struct contender {
    nms_box box;
    uint32_t class_count; // kept boxes of its class so far
    bool standing;
};

DEVICE void meet_kept(contender &own, const greedy_memory &memory, uint32_t first, uint32_t end,
                      const greedy_rules &rules) {
    for (; own.standing && first < end; first += WARP) {
        const uint32_t count = LESSER(end - first, WARP);
        uint32_t near = 0;
#pragma unroll 4
        for (uint32_t i = 0; i < count; i++) {
            nms_box kept = join_box(memory.kept_corners[first + i], memory.kept_tags[first + i]);
            near |= static_cast<uint32_t>(nms_may_overlap(&kept, &own.box) &
                                          nms_compete(&kept, &own.box, &rules.overlap))
                    << i;
        }
        for (; near && own.standing; near &= near - 1) {
            uint32_t index = first + __ffs(static_cast<int>(near)) - 1;
            nms_box kept = join_box(memory.kept_corners[index], memory.kept_tags[index]);
            own.standing = !nms_does_overlap(&kept, &own.box, &rules.overlap);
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
