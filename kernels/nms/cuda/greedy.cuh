// Greedy NMS by one block, with one candidate per thread, best first.
//
// The first few candidates that are still alive form a group, and are resolved among themselves. Every other
// thread then tests its candidate against the boxes that the group kept, and so on. So the work grows with
// the boxes kept, and a block that reaches its cap stops there.
#ifndef KILN_NMS_CUDA_GREEDY_CUH
#define KILN_NMS_CUDA_GREEDY_CUH

#include "kernels/nms/cuda/candidate.cuh"

// A group costs the same barriers at any size, so a large block takes large groups.
constexpr unsigned THREADS_PER_GROUP_PLACE = 8;
constexpr unsigned MAX_GROUP = 1024 / THREADS_PER_GROUP_PLACE;

struct greedy_memory {
    float4 kept_corners[BLOCK_NMS_MAX_KEPT], group_corners[MAX_GROUP];
    uint2 kept_tags[BLOCK_NMS_MAX_KEPT], group_tags[MAX_GROUP];
    uint32_t group_values[MAX_GROUP]; // a class count on the way in; a place among the kept on the way out
    uint32_t overlaps[MAX_GROUP / WARP][MAX_GROUP]; // each box's better ones that overlap it
    uint32_t alive[WARP];                           // by warp
    uint32_t kept_count;
};

struct greedy_rules {
    nms_overlap overlap;
    uint32_t class_cap;
    uint32_t capacity;    // for kept boxes in all; at most BLOCK_NMS_MAX_KEPT
    bool several_classes; // that do not suppress each other
};

struct greedy_candidate {
    nms_box box;
    uint32_t class_count; // kept boxes of its class so far
    bool alive;
};

DEVICE nms_box kept_box(const greedy_memory &memory, uint32_t index) {
    return join_box(memory.kept_corners[index], memory.kept_tags[index]);
}

// Returns which of `count` kept boxes may be of this lane's class. A few votes compare their labels' low
// bits.
DEVICE uint32_t likely_same_class(const greedy_memory &memory, uint32_t first, uint32_t count,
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
DEVICE void test_against_kept(greedy_candidate &own, const greedy_memory &memory, uint32_t first,
                              uint32_t end, const greedy_rules &rules) {
    for (; first < end && lanes_where(own.alive); first += WARP) {
        const uint32_t count = LESSER(end - first, WARP);
        uint32_t near = 0;
        if (rules.several_classes) {
            uint32_t alike = likely_same_class(memory, first, count, own.box.label);
            for (alike = own.alive ? alike : 0; alike;) {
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
        for (; near && own.alive; near &= near - 1) {
            const nms_box kept = kept_box(memory, first + __ffs(static_cast<int>(near)) - 1);
            own.alive = !(nms_compete(&kept, &own.box, &rules.overlap) &&
                          does_overlap<PLAIN>(kept, own.box, rules.overlap));
        }
        if (rules.class_cap != NMS_NO_CAP) {
            for (uint32_t i = 0; i < count; i++)
                own.class_count += memory.kept_tags[first + i].y == own.box.label;
            own.alive &= own.class_count < rules.class_cap;
        }
    }
}

DEVICE nms_box group_box(const greedy_memory &memory, uint32_t index) {
    return join_box(memory.group_corners[index], memory.group_tags[index]);
}

// Finds the overlaps within a group. Each thread tests one box against a few others, and runs the exact test
// only for the near ones.
template <unsigned GROUP, bool PLAIN>
DEVICE void compare_group(greedy_memory &memory, uint32_t size, const greedy_rules &rules) {
    constexpr unsigned COLUMNS = GROUP / THREADS_PER_GROUP_PLACE;
    const uint32_t row = threadIdx.x % GROUP, first = threadIdx.x / GROUP * COLUMNS;
    if (row >= size || first >= row)
        return;
    const nms_box worse = group_box(memory, row);
    uint32_t near = 0, overlaps = 0;
#pragma unroll
    for (unsigned k = 0; k < COLUMNS; k++) {
        const nms_box better = group_box(memory, LESSER(first + k, size - 1));
        const bool may = nms_may_overlap(&better, &worse),
                   competes = nms_compete(&better, &worse, &rules.overlap);
        near |= static_cast<uint32_t>(may && competes) << k;
    }
    for (near &= (1U << LESSER(row - first, COLUMNS)) - 1; near; near &= near - 1) {
        const uint32_t k = __ffs(static_cast<int>(near)) - 1;
        const nms_box better = group_box(memory, first + k);
        overlaps |= static_cast<uint32_t>(does_overlap<PLAIN>(better, worse, rules.overlap)) << k;
    }
    if (overlaps)
        atomicOr(&memory.overlaps[first / WARP][row], overlaps << first % WARP);
}

// Decides 32 candidates in rounds, and returns the lanes kept. One that is not open is dropped already.
DEVICE uint32_t resolve_warp(bool open, uint32_t overlaps, uint32_t same_class, uint32_t class_capacity) {
    uint32_t kept = 0;
    for (uint32_t undecided = lanes_where(open); undecided; undecided = lanes_where(open)) {
        bool ready = open && !((overlaps | same_class) & undecided);
        kept |= lanes_where(ready && static_cast<uint32_t>(__popc(same_class & kept)) < class_capacity);
        open = open && !ready && !(overlaps & kept);
    }
    return kept;
}

// One warp resolves the group, and appends what it keeps.
template <unsigned WORDS>
DEVICE void resolve_group(greedy_memory &memory, uint32_t size, uint32_t kept_before,
                          const greedy_rules &rules) {
    uint32_t kept[WORDS] = {}, kept_count = kept_before;
#pragma unroll
    for (unsigned word = 0; word < WORDS; word++) {
        if (word * WARP >= size)
            break;
        const uint32_t own = word * WARP + lane_index(), row = LESSER(own, size - 1);
        const nms_box box = group_box(memory, row);
        uint32_t overlapped = 0, same_class = 0, class_capacity = 1;
#pragma unroll
        for (unsigned earlier = 0; earlier < word; earlier++)
            overlapped |= memory.overlaps[earlier][row] & kept[earlier];
        if (rules.class_cap != NMS_NO_CAP) {
            class_capacity = own < size ? rules.class_cap - memory.group_values[own] : 0;
            __syncwarp();
            for (uint32_t i = kept_before; i < kept_count; i++)
                class_capacity -= class_capacity > 0 && memory.kept_tags[i].y == box.label;
            same_class = __match_any_sync(ALL_LANES, box.label) & lanes_below();
        }
        kept[word] =
            resolve_warp(own < size && !overlapped, memory.overlaps[word][row], same_class, class_capacity);

        const uint32_t place = kept_count + __popc(kept[word] & lanes_below());
        const bool keeps = (kept[word] >> lane_index() & 1) && place < rules.capacity;
        if (keeps) {
            memory.kept_corners[place] = corners_of(box);
            memory.kept_tags[place] = tags_of(box);
        }
        memory.group_values[own] = keeps ? place : NOT_KEPT;
        kept_count = LESSER(kept_count + __popc(kept[word]), rules.capacity);
    }
    if (lane_index() == 0)
        memory.kept_count = kept_count;
}

// Returns this thread's candidate's place among the kept, or NOT_KEPT. The candidates must have been tested
// against the `kept_count` boxes kept so far.
template <unsigned THREADS, bool PLAIN>
DEVICE uint32_t suppress_greedily(greedy_candidate own, greedy_memory &memory, uint32_t &kept_count,
                                  const greedy_rules &rules) {
    constexpr unsigned GROUP = THREADS / THREADS_PER_GROUP_PLACE;
    const unsigned lane = lane_index(), warp = warp_index();
    uint32_t result = NOT_KEPT;
    while (kept_count < rules.capacity) {
        uint32_t alive = lanes_where(own.alive);
        if (lane == 0)
            memory.alive[warp] = __popc(alive);
        const uint32_t total = __syncthreads_count(own.alive), size = LESSER(total, GROUP);
        if (size == 0)
            break;
        uint32_t rank = GROUP;
        if (alive)
            rank = warp_sum(lane < warp ? memory.alive[lane] : 0U) + __popc(alive & lanes_below());
        const bool in_group = own.alive && rank < GROUP;
        if (in_group) {
            memory.group_corners[rank] = corners_of(own.box);
            memory.group_tags[rank] = tags_of(own.box);
            memory.group_values[rank] = own.class_count;
            for (unsigned word = 0; word < GROUP / WARP; word++)
                memory.overlaps[word][rank] = 0;
            own.alive = false;
        }
        __syncthreads();

        compare_group<GROUP, PLAIN>(memory, size, rules);
        __syncthreads();
        if (warp == 0)
            resolve_group<GROUP / WARP>(memory, size, kept_count, rules);
        __syncthreads();

        const uint32_t first = kept_count;
        result = in_group ? memory.group_values[rank] : result;
        kept_count = memory.kept_count;
        if (kept_count < rules.capacity)
            test_against_kept<PLAIN>(own, memory, first, kept_count, rules);
    }
    return result;
}

#endif
