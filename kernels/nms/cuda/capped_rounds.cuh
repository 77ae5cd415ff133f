// Decides a wave under a class cap. A tile is decided as if there were none, and then again without the
// candidates whose class was full by their turn, until those stay the same. Each try is right further into
// the tile than the one before. Where classes do not suppress each other, the second is the last.
#ifndef KILN_NMS_CUDA_CAPPED_ROUNDS_CUH
#define KILN_NMS_CUDA_CAPPED_ROUNDS_CUH

#include "kernels/nms/cuda/class_tally.cuh"
#include "kernels/nms/cuda/rounds.cuh"

// One word's candidates of one class. It has the place of the first of them.
struct alignas(8) class_group {
    uint32_t label;
    uint16_t next; // in its bucket, where a tile's groups come before those of earlier tiles
    uint16_t kept; // of the group; once its tile is decided, of its class in the whole wave so far
};

struct class_groups {
    class_group at[NMS_WAVE];
    uint32_t buckets[ROUND_TILE];
};

// The wave's kept boxes of one class.
struct class_count {
    uint32_t in_earlier_words, in_all;
};

DEVICE class_count count_kept(const class_groups &groups, uint32_t label, uint32_t word) {
    const uint32_t tile_start = word * WARP / ROUND_TILE * ROUND_TILE;
    class_count count = {0, 0};
    for (uint32_t place = groups.buckets[nms_hash_of_label(label) % ROUND_TILE]; place != NMS_NOBODY;) {
        const class_group group = groups.at[place];
        const uint32_t kept = group.label == label ? group.kept : 0;
        count.in_earlier_words += place < word * WARP ? kept : 0;
        count.in_all += kept;
        place = group.label == label && place < tile_start ? uint32_t{NMS_NOBODY} : group.next;
    }
    return count;
}

template <bool PLAIN>
DEVICE uint32_t decide_capped_tile(waiter own, const nms_sweep &sweep, verdicts &known, class_groups &groups,
                                   uint32_t word) {
    const uint32_t index = word * WARP + lane_index();
    const bool takes_part = own.open;
    const uint32_t label = takes_part ? wave_box(sweep, index).label : 0;
    const uint32_t room = takes_part ? sweep.class_cap - in_global_memory(sweep.notes)[index] : 1;
    const uint32_t group = __match_any_sync(ALL_LANES, label) & lanes_where(takes_part);
    const bool leads_group = takes_part && !(group & lanes_below());
    if (leads_group) {
        const uint32_t next = atomicExch(&groups.buckets[nms_hash_of_label(label) % ROUND_TILE], index);
        groups.at[index] = {label, static_cast<uint16_t>(next), 0};
    }

    for (bool left_out = false;;) {
        own.open = takes_part && !left_out;
        const uint32_t total = decide_tile<PLAIN>(own, sweep, known, word), kept = known.kept[word] & group;
        if (leads_group)
            groups.at[index].kept = static_cast<uint16_t>(__popc(kept));
        __syncthreads();
        const class_count count = takes_part ? count_kept(groups, label, word) : class_count{0, 0};
        const bool is_full = takes_part && count.in_earlier_words + __popc(kept & lanes_below()) >= room;
        const bool is_wrong = is_full ? kept >> lane_index() & 1 : left_out;
        if (!__syncthreads_or(is_wrong)) {
            if (leads_group)
                groups.at[index].kept = static_cast<uint16_t>(count.in_all);
            return total;
        }
        left_out = is_full;
    }
}

template <bool PLAIN>
DEVICE round_progress decide_in_capped_rounds(const nms_sweep &sweep, verdicts &known, uint32_t length) {
    __shared__ class_groups groups;
    groups.buckets[threadIdx.x] = NMS_NOBODY;
    __syncthreads();
    return decide_tiles(sweep, known, length, [&](const waiter &own, uint32_t word) {
        return decide_capped_tile<PLAIN>(own, sweep, known, groups, word);
    });
}

#endif
