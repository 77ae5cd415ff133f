// The rounds under a class cap. A candidate is also dropped once enough better ones of its class are kept,
// and waits while enough of them still could be.
#ifndef KILN_NMS_CUDA_CAPPED_ROUNDS_CUH
#define KILN_NMS_CUDA_CAPPED_ROUNDS_CUH

#include "kernels/nms/cuda/rounds.cuh"

// One word's candidates of one class. It has the place of the first of them.
struct alignas(8) class_group {
    uint32_t label;
    uint32_t next : 13; // in its bucket, where a tile's groups come before those of earlier tiles
    uint32_t kept : 13; // of the group; once its tile is decided, of its class in the whole wave so far
    uint32_t open : 6;
};

static_assert(NMS_WAVE < 1 << 13 && NMS_NOBODY < 1 << 13, "a class_group holds any place and any count");

struct class_groups {
    class_group at[NMS_WAVE];
    uint32_t buckets[ROUND_TILE];
};

// Bounds on the boxes that a class will have kept.
struct class_count {
    uint32_t least, most;
};

// Over the wave's groups before `end`, which is in the tile in hand or at its end.
DEVICE class_count count_class(const class_groups &groups, uint32_t label, uint32_t tile_start,
                               uint32_t end) {
    class_count count = {0, 0};
    for (uint32_t place = groups.buckets[nms_hash_of_label(label) % ROUND_TILE]; place != NMS_NOBODY;) {
        const class_group group = groups.at[place];
        const bool counts = group.label == label && place < end;
        count.least += counts ? group.kept : 0;
        count.most += counts ? group.kept + group.open : 0;
        place = counts && place < tile_start ? uint32_t{NMS_NOBODY} : group.next;
    }
    return count;
}

// One candidate's view of the cap; see no_class_cap.
struct class_cap {
    class_groups &groups;
    uint32_t index, label, room;
    uint32_t group;      // its lanes; none for a candidate that was dropped in screening
    class_count earlier; // in earlier words, when last looked at

    __device__ bool leads_group() const {
        return group && !(group & lanes_below());
    }

    __device__ uint32_t before_it(uint32_t lanes) const {
        return __popc(group & lanes & lanes_below());
    }

    __device__ void publish(uint32_t kept, uint32_t open) const {
        if (leads_group())
            groups.at[index] = {label, groups.at[index].next, static_cast<uint32_t>(__popc(group & kept)),
                                static_cast<uint32_t>(__popc(group & open))};
    }

    __device__ void look() {
        earlier = count_class(groups, label, index - threadIdx.x, index - lane_index());
    }

    __device__ bool is_reached(uint32_t kept) const {
        return earlier.least + before_it(kept) >= room;
    }

    __device__ bool may_be_reached(uint32_t kept_or_open) const {
        return earlier.most + before_it(kept_or_open) >= room;
    }
};

DEVICE class_cap join_group(class_groups &groups, const nms_sweep &sweep, uint32_t index, bool is_open) {
    const uint32_t label = is_open ? wave_box(sweep, index).label : 0;
    const uint32_t room = is_open ? sweep.class_cap - in_global_memory(sweep.notes)[index] : 0;
    const uint32_t group = __match_any_sync(ALL_LANES, label) & lanes_where(is_open);
    const class_cap cap = {groups, index, label, room, is_open ? group : 0, {0, index}};
    if (cap.leads_group())
        groups.at[index] = {label, atomicExch(&groups.buckets[nms_hash_of_label(label) % ROUND_TILE], index),
                            0, 0};
    return cap;
}

// The whole block calls it, so that later tiles need read only one of this tile's groups.
DEVICE void total_groups(const class_cap &cap) {
    const uint32_t start = cap.index - threadIdx.x;
    const uint32_t total =
        cap.leads_group() ? count_class(cap.groups, cap.label, start, start + ROUND_TILE).least : 0;
    __syncthreads();
    if (cap.leads_group())
        cap.groups.at[cap.index].kept = total;
}

template <bool PLAIN>
DEVICE round_progress decide_in_capped_rounds(const nms_sweep &sweep, verdicts &known, uint32_t length) {
    __shared__ class_groups groups;
    groups.buckets[threadIdx.x] = NMS_NOBODY;
    __syncthreads();
    return decide_tiles(sweep, known, length, [&](const waiter &own, uint32_t word) {
        const class_cap cap = join_group(groups, sweep, word * WARP + lane_index(), own.open);
        const uint32_t kept = decide_tile<PLAIN>(own, cap, sweep, known, word);
        total_groups(cap);
        return kept;
    });
}

#endif
