// Finds each candidate's suppressors. A block takes a few candidates: its warps share out the tile's better
// words for the cheap test, which has no branch, and then each runs the exact test for one candidate.
#include "kernels/nms/cuda/tile.cuh"

constexpr unsigned THREADS = 256;
constexpr unsigned TAKEN = THREADS / WARP; // candidates, all of one word
constexpr unsigned WORDS_AT_ONCE = 2;

struct pairing {
    float4 corners[TAKEN];
    uint2 tags[TAKEN];
    uint32_t near_masks[TAKEN][NMS_TILE / WARP + WORDS_AT_ONCE];
};

// Fills the masks of the cheap test. In a candidate's mask, its own bit and the later ones mean nothing.
DEVICE void find_near(pairing &memory, const nms_tiled &tiled, uint32_t words, uint32_t length) {
    constexpr unsigned STRIDE = TAKEN * WORDS_AT_ONCE;
    const nms_overlap overlap = tiled.overlap;
    auto box_in = [&](uint32_t word) {
        return tile_box(tiled, LESSER(word * WARP + lane_index(), length - 1));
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
                memory.near_masks[lane_index()][first + k] = found[k];
    }
}

// Returns those of a word's near candidates that do overlap `own`, up to `most` of them.
template <bool PLAIN>
DEVICE uint32_t confirm(const nms_tiled &tiled, const nms_box &own, uint32_t word, uint32_t near_masks,
                        uint32_t most) {
    uint32_t confirmed = 0;
    for (; near_masks && static_cast<uint32_t>(__popc(confirmed)) < most; near_masks &= near_masks - 1) {
        const uint32_t bit = __ffs(static_cast<int>(near_masks)) - 1;
        if (does_overlap<PLAIN>(tile_box(tiled, word * WARP + bit), own, tiled.overlap))
            confirmed |= 1U << bit;
    }
    return confirmed;
}

// One warp calls this, and each lane takes one word.
template <bool PLAIN>
DEVICE void list_suppressors(const nms_tiled &tiled, const nms_box &own, uint32_t index,
                             const uint32_t *near_masks) {
    nms_suppressors &result = in_global_memory(tiled.suppressors)[index];
    const uint32_t own_word = index / WARP;
    const bool is_active = !nms_is_inert(&own);
    uint32_t count = 0;
    for (uint32_t first = 0; is_active && first < own_word && count < NMS_LISTED_SUPPRESSORS; first += WARP) {
        const uint32_t word = first + lane_index();
        uint32_t found = confirm<PLAIN>(tiled, own, word, word < own_word ? near_masks[word] : 0,
                                        NMS_LISTED_SUPPRESSORS - count);
        if (!lanes_where(found != 0))
            continue;
        const uint32_t end = count + warp_inclusive_sum(__popc(found));
        for (uint32_t place = end - __popc(found); found && place < NMS_LISTED_SUPPRESSORS;
             found &= found - 1, place++)
            result.listed[place] = static_cast<uint16_t>(word * WARP + __ffs(static_cast<int>(found)) - 1);
        count = from_lane(end, WARP - 1);
    }
    if (lane_index() >= count && lane_index() < NMS_LISTED_SUPPRESSORS)
        result.listed[lane_index()] = NMS_NO_SUPPRESSOR;

    const bool is_better = is_active && lane_index() < index % WARP;
    const uint32_t in_word = lanes_where(
        confirm<PLAIN>(tiled, own, own_word, is_better ? near_masks[own_word] & 1U << lane_index() : 0, 1));
    if (lane_index() == 0)
        result.in_word = in_word;
}

template <bool PLAIN>
static __global__ void __launch_bounds__(THREADS, 4) pair(nms_tiled_batch all, uint32_t tile) {
    __shared__ nms_tiled tiled;
    __shared__ pairing memory;
    pdl_wait_and_trigger();
    block_copy(&tiled, &all.segments[blockIdx.x]);
    const uint32_t length = tile_length(tiled, tile);
    const uint32_t turns = (length + TAKEN - 1) / TAKEN;
    for (uint32_t turn = blockIdx.y; turn < turns; turn += gridDim.y) {
        // The last candidates have the most to do, so they start first.
        const uint32_t index = (turns - 1 - turn) * TAKEN + common_warp_index();
        const nms_box own = tile_box(tiled, LESSER(index, length - 1));
        if (lane_index() == 0) {
            memory.corners[warp_index()] = corners_of(own);
            memory.tags[warp_index()] = tags_of(own);
        }
        if (__syncthreads_or(!nms_is_inert(&own)))
            find_near(memory, tiled, index / WARP + 1, length);
        __syncthreads();
        if (index < length)
            list_suppressors<PLAIN>(tiled, own, index, memory.near_masks[warp_index()]);
    }
}

void nms_launch_pair(const nms_tiled_batch *all, uint32_t tile, void *stream) {
    const dim3 grid(all->count, resident_blocks_each(all->widest_tile / TAKEN, all->count));
    pdl_launch(all->plain ? pair<true> : pair<false>, grid, THREADS, stream, *all, tile);
}
