// Decides a tile, and adds what it keeps to the image's result and to the grid. Each segment has one block.
#include "kernels/nms/cuda/capped_rounds.cuh"
#include "kernels/nms/cuda/class_counts.cuh"
#include "kernels/nms/cuda/grid.cuh"

constexpr unsigned THREADS = ROUND_GROUP, GROUPS = NMS_TILE / THREADS;

// Returns the rest of the chain.
DEVICE uint32_t add_to_grid(const nms_tiled &tiled, const nms_box &box, uint32_t place, level_range &levels) {
    const grid_cell cells[2] = {cell_of(tiled, 0, box.x1, box.x2), cell_of(tiled, 1, box.y1, box.y2)};
    for (int axis = 0; axis < 2; axis++) {
        levels.least[axis] = LESSER(levels.least[axis], cells[axis].level);
        levels.greatest[axis] = GREATER(levels.greatest[axis], cells[axis].level);
    }
    return atomicExch(&tiled.chains[chain_of(tiled, cells[0], cells[1], box.label)], place);
}

// Each step is taken for all of a thread's boxes at once, so that their trips to memory overlap.
DEVICE void store_kept(const nms_tiled &tiled, nms_tiled &original, const uint32_t (&ranks)[GROUPS]) {
    nms_box boxes[GROUPS] = {};
    uint32_t next[GROUPS];
    level_range levels = tiled.levels;
#pragma unroll
    for (unsigned group = 0; group < GROUPS; group++)
        if (ranks[group] != NOT_KEPT)
            boxes[group] = tile_box(tiled, group * THREADS + threadIdx.x);
#pragma unroll
    for (unsigned group = 0; group < GROUPS; group++) {
        bool findable = ranks[group] != NOT_KEPT && !nms_is_inert(&boxes[group]);
        next[group] = findable ? add_to_grid(tiled, boxes[group], tiled.kept_count + ranks[group], levels)
                               : END_OF_CHAIN;
    }
    for (int axis = 0; axis < 2; axis++) {
        if (levels.least[axis] < tiled.levels.least[axis])
            atomicMin(&original.levels.least[axis], levels.least[axis]);
        if (levels.greatest[axis] > tiled.levels.greatest[axis])
            atomicMax(&original.levels.greatest[axis], levels.greatest[axis]);
    }
#pragma unroll
    for (unsigned group = 0; group < GROUPS; group++)
        if (ranks[group] != NOT_KEPT)
            tiled.nodes[tiled.kept_count + ranks[group]] = {boxes[group], next[group], 0};
    if (tiled.class_cap == NMS_NO_CAP)
        return;
#pragma unroll
    for (unsigned group = 0; group < GROUPS; group++)
        count_in_classes(tiled, boxes[group].label, ranks[group] != NOT_KEPT);
}

DEVICE void commit(const nms_tiled_batch &all, nms_tiled &tiled, const decisions &known, uint32_t tile,
                   uint32_t groups) {
    __shared__ uint32_t first_kept;
    nms_tiled &original = all.segments[blockIdx.x];
    uint32_t ranks[GROUPS], total = 0;
#pragma unroll
    for (unsigned group = 0; group < GROUPS; group++) {
        const uint32_t *words = known.kept + size_t{group} * WARP;
        const uint32_t in_word = group < groups ? __popc(words[lane_index()]) : 0,
                       own = group < groups ? words[warp_index()] : 0;
        ranks[group] =
            total + warp_sum(lane_index() < warp_index() ? in_word : 0U) + __popc(own & lanes_below());
        ranks[group] = own >> lane_index() & 1 ? ranks[group] : NOT_KEPT;
        total += warp_sum(in_word);
    }
    total = LESSER(total, tiled.cap - tiled.kept_count);
    uint32_t first = 0;
    if (threadIdx.x == 0) {
        first = atomicAdd(&all.kept[tiled.whole.image].count, total);
        original.kept_count = tiled.kept_count + total;
        if (all.host_desc && tiled.kept_count + total == tiled.cap)
            all.host_desc[blockIdx.x].full = 1;
    }
    uint64_t *result = all.kept[tiled.whole.image].keys, keys[GROUPS];
#pragma unroll
    for (unsigned group = 0; group < GROUPS; group++) {
        ranks[group] = ranks[group] < total ? ranks[group] : NOT_KEPT;
        keys[group] = ranks[group] != NOT_KEPT ? tile_keys(tiled, tile)[group * THREADS + threadIdx.x] : 0;
    }
    // The last tile's boxes stay out of the grid, since no candidate is left to look them up.
    if (tile_length(tiled, tile + 1) > 0)
        store_kept(tiled, original, ranks);
    if (threadIdx.x == 0)
        first_kept = first;
    __syncthreads();
#pragma unroll
    for (unsigned group = 0; group < GROUPS; group++)
        if (ranks[group] != NOT_KEPT)
            result[first_kept + ranks[group]] = keys[group];
}

template <bool PLAIN>
static __global__ void __launch_bounds__(THREADS) resolve(nms_tiled_batch all, uint32_t tile) {
    __shared__ nms_tiled tiled;
    __shared__ decisions known;
    pdl_block_copy_early(&tiled, &all.segments[blockIdx.x]);
    pdl_wait_and_trigger();
    const uint32_t length = tile_length(tiled, tile);
    const round_progress done = tiled.class_cap == NMS_NO_CAP
                                    ? decide_in_rounds<PLAIN>(tiled, known, length)
                                    : decide_in_capped_rounds<PLAIN>(tiled, known, length);

    const bool falls_short = tiled.candidates.count < tiled.whole.count && done.kept < tiled.cap;
    if (falls_short && threadIdx.x == 0)
        defer(all.deferrals, tiled.whole);
    if (!falls_short && length > 0)
        commit(all, tiled, known, tile, done.groups);
}

void nms_launch_resolve(const nms_tiled_batch *all, uint32_t tile, void *stream) {
    pdl_launch(all->plain ? resolve<true> : resolve<false>, dim3(all->count), THREADS, stream, *all, tile);
}
