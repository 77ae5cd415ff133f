// Finds each candidate's blockers. A block takes a few candidates: its warps share out the wave's better
// words for the cheap test, which has no branch, and then each confirms and lists the suspects of one
// candidate.
#include "kernels/nms/cuda/sweep.cuh"

constexpr unsigned THREADS = 256;
constexpr unsigned TAKEN = THREADS / WARP; // candidates, all of one word
constexpr unsigned WORDS_AT_ONCE = 2;

struct pairing {
    float4 corners[TAKEN];
    uint2 tags[TAKEN];
    uint32_t suspects[TAKEN][NMS_WAVE / WARP + WORDS_AT_ONCE];
};

// Bits from a candidate's own on mean nothing.
DEVICE void find_suspects(pairing &memory, const nms_sweep &sweep, uint32_t words, uint32_t length) {
    constexpr unsigned STRIDE = TAKEN * WORDS_AT_ONCE;
    const nms_overlap overlap = sweep.overlap;
    auto box_in = [&](uint32_t word) {
        return wave_box(sweep, LESSER(word * WARP + lane_index(), length - 1));
    };
    nms_box next[WORDS_AT_ONCE];
#pragma unroll
    for (unsigned k = 0; k < WORDS_AT_ONCE; k++)
        next[k] = box_in(warp_index() * WORDS_AT_ONCE + k);
    for (uint32_t first = common_warp_index() * WORDS_AT_ONCE; first < words; first += STRIDE) {
        nms_box others[WORDS_AT_ONCE];
        uint32_t found[WORDS_AT_ONCE] = {};
#pragma unroll
        for (unsigned k = 0; k < WORDS_AT_ONCE; k++) {
            others[k] = next[k];
            next[k] = box_in(LESSER(first + STRIDE + k, words - 1));
        }
#pragma unroll
        for (unsigned taken = 0; taken < TAKEN; taken++) {
            const nms_box own = join_box(memory.corners[taken], memory.tags[taken]);
#pragma unroll
            for (unsigned k = 0; k < WORDS_AT_ONCE; k++) {
                const bool near = nms_may_overlap(&others[k], &own),
                           competes = nms_compete(&others[k], &own, &overlap);
                const uint32_t lanes = lanes_where(near && competes);
                found[k] = lane_index() == taken ? lanes : found[k];
            }
        }
#pragma unroll
        for (unsigned k = 0; k < WORDS_AT_ONCE; k++)
            if (lane_index() < TAKEN)
                memory.suspects[lane_index()][first + k] = found[k];
    }
}

// Those of a word's suspects that do overlap `own`, up to `most` of them.
template <bool PLAIN>
DEVICE uint32_t confirm(const nms_sweep &sweep, const nms_box &own, uint32_t word, uint32_t suspects,
                        uint32_t most) {
    uint32_t confirmed = 0;
    for (; suspects && static_cast<uint32_t>(__popc(confirmed)) < most; suspects &= suspects - 1) {
        const uint32_t bit = __ffs(static_cast<int>(suspects)) - 1;
        if (does_overlap<PLAIN>(wave_box(sweep, word * WARP + bit), own, sweep.overlap))
            confirmed |= 1U << bit;
    }
    return confirmed;
}

// By one warp, with a word for each lane.
template <bool PLAIN>
DEVICE void list_blockers(const nms_sweep &sweep, const nms_box &own, uint32_t index,
                          const uint32_t *suspects) {
    nms_blockers &result = in_global_memory(sweep.blockers)[index];
    const uint32_t own_word = index / WARP;
    const bool is_active = !nms_is_inert(&own);
    uint32_t count = 0;
    for (uint32_t first = 0; is_active && first < own_word && count < NMS_LISTED; first += WARP) {
        const uint32_t word = first + lane_index();
        uint32_t found =
            confirm<PLAIN>(sweep, own, word, word < own_word ? suspects[word] : 0, NMS_LISTED - count);
        if (!lanes_where(found != 0))
            continue;
        const uint32_t end = count + warp_inclusive_sum(__popc(found));
        for (uint32_t place = end - __popc(found); found && place < NMS_LISTED; found &= found - 1, place++)
            result.listed[place] = static_cast<uint16_t>(word * WARP + __ffs(static_cast<int>(found)) - 1);
        count = from_lane(end, WARP - 1);
    }
    if (lane_index() >= count && lane_index() < NMS_LISTED)
        result.listed[lane_index()] = NMS_NOBODY;

    const bool is_better = is_active && lane_index() < index % WARP;
    const uint32_t in_word = lanes_where(
        confirm<PLAIN>(sweep, own, own_word, is_better ? suspects[own_word] & 1U << lane_index() : 0, 1));
    if (lane_index() == 0)
        result.in_word = in_word;
}

template <bool PLAIN>
static __global__ void __launch_bounds__(THREADS, 4) pair(nms_sweeps all, uint32_t wave) {
    __shared__ nms_sweep sweep;
    __shared__ pairing memory;
    pdl_wait_and_trigger();
    block_copy(&sweep, &all.sweeps[blockIdx.x]);
    const uint32_t length = wave_length(sweep, wave);
    const uint32_t turns = (length + TAKEN - 1) / TAKEN;
    for (uint32_t turn = blockIdx.y; turn < turns; turn += gridDim.y) {
        // The last candidates have the most to do, so they start first.
        const uint32_t index = (turns - 1 - turn) * TAKEN + common_warp_index();
        const nms_box own = wave_box(sweep, LESSER(index, length - 1));
        if (lane_index() == 0) {
            memory.corners[warp_index()] = corners_of(own);
            memory.tags[warp_index()] = tags_of(own);
        }
        if (__syncthreads_or(!nms_is_inert(&own)))
            find_suspects(memory, sweep, index / WARP + 1, length);
        __syncthreads();
        if (index < length)
            list_blockers<PLAIN>(sweep, own, index, memory.suspects[warp_index()]);
    }
}

void nms_launch_pair(const nms_sweeps *all, uint32_t wave, void *stream) {
    const dim3 grid(all->count, resident_blocks_each(all->widest_wave / TAKEN, all->count));
    pdl_launch(all->plain ? pair<true> : pair<false>, grid, THREADS, stream, *all, wave);
}
