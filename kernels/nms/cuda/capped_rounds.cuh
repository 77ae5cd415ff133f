// The rounds of rounds.cuh under a class cap. A candidate is also dropped once enough better ones of its
// class are kept, and waits while enough of them still could be.
#ifndef KILN_NMS_CUDA_CAPPED_ROUNDS_CUH
#define KILN_NMS_CUDA_CAPPED_ROUNDS_CUH

#include "kernels/nms/cuda/rounds.cuh"

// An entry counts one word's candidates of one class. It lies at the index of the first of them.
struct alignas(8) class_entry {
    uint32_t label;
    uint32_t next : 13; // the next entry of its hash bucket, which lists the newest first
    uint32_t kept : 13; // of the entry; once its group is decided, of its class in the tile so far
    uint32_t open : 6;
};

static_assert(NMS_TILE < 1 << 13 && NMS_NO_SUPPRESSOR < 1 << 13,
              "a class_group holds any place and any count");

struct class_entries {
    class_entry at[NMS_TILE];
    uint32_t buckets[ROUND_GROUP];
};

// Bounds on the boxes that a class will have kept.
struct class_count {
    uint32_t least, most;
};

// Counts a class over the tile's entries before `end`, which lies in the current group or at its end.
DEVICE class_count count_class(const class_entries &entries, uint32_t label, uint32_t group_start,
                               uint32_t end) {
    class_count count = {0, 0};
    for (uint32_t place = entries.buckets[nms_hash_of_label(label) % ROUND_GROUP];
         place != NMS_NO_SUPPRESSOR;) {
        const class_entry members = entries.at[place];
        const bool counts = members.label == label && place < end;
        count.least += counts ? members.kept : 0;
        count.most += counts ? members.kept + members.open : 0;
        place = counts && place < group_start ? uint32_t{NMS_NO_SUPPRESSOR} : members.next;
    }
    return count;
}

// One candidate's view of the cap; see no_class_cap.
struct class_cap {
    class_entries &entries;
    uint32_t index, label, capacity;
    uint32_t members;    // the lanes of its entry; none if screening dropped it
    class_count earlier; // in earlier words, when last looked at

    __device__ bool owns_entry() const {
        return members && !(members & lanes_below());
    }

    __device__ uint32_t before_it(uint32_t lanes) const {
        return __popc(members & lanes & lanes_below());
    }

    __device__ void publish(uint32_t kept, uint32_t open) const {
        if (owns_entry())
            entries.at[index] = {label, entries.at[index].next, static_cast<uint32_t>(__popc(members & kept)),
                                 static_cast<uint32_t>(__popc(members & open))};
    }

    __device__ void look() {
        earlier = count_class(entries, label, index - threadIdx.x, index - lane_index());
    }

    __device__ bool is_reached(uint32_t kept) const {
        return earlier.least + before_it(kept) >= capacity;
    }

    __device__ bool may_be_reached(uint32_t kept_or_open) const {
        return earlier.most + before_it(kept_or_open) >= capacity;
    }
};

DEVICE class_cap add_entry(class_entries &entries, const nms_tiled &tiled, uint32_t index, bool is_open) {
    const uint32_t label = is_open ? tile_box(tiled, index).label : 0;
    const uint32_t capacity = is_open ? tiled.class_cap - in_global_memory(tiled.class_kept)[index] : 0;
    const uint32_t members = __match_any_sync(ALL_LANES, label) & lanes_where(is_open);
    const class_cap cap = {entries, index, label, capacity, is_open ? members : 0, {0, index}};
    if (cap.owns_entry())
        entries.at[index] = {
            label, atomicExch(&entries.buckets[nms_hash_of_label(label) % ROUND_GROUP], index), 0, 0};
    return cap;
}

// Stores each class's running total, so that later groups need read only one of this group's entries. The
// whole block calls it.
DEVICE void total_entries(const class_cap &cap) {
    const uint32_t start = cap.index - threadIdx.x;
    const uint32_t total =
        cap.owns_entry() ? count_class(cap.entries, cap.label, start, start + ROUND_GROUP).least : 0;
    __syncthreads();
    if (cap.owns_entry())
        cap.entries.at[cap.index].kept = total;
}

template <bool PLAIN>
DEVICE round_progress decide_in_capped_rounds(const nms_tiled &tiled, decisions &known, uint32_t length) {
    __shared__ class_entries entries;
    entries.buckets[threadIdx.x] = NMS_NO_SUPPRESSOR;
    __syncthreads();
    return decide_groups(tiled, known, length, [&](const pending &own, uint32_t word) {
        const class_cap cap = add_entry(entries, tiled, word * WARP + lane_index(), own.open);
        const uint32_t kept = decide_group<PLAIN>(own, cap, tiled, known, word);
        total_entries(cap);
        return kept;
    });
}

#endif
