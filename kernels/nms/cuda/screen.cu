// Starts tiled NMS, and screens each tile against the boxes kept before it, with a warp for each candidate.
#include "kernels/nms/cuda/class_counts.cuh"
#include "kernels/nms/cuda/grid.cuh"
#include "kernels/nms/cuda/tile.cuh"

constexpr unsigned THREADS = 256;

// Below this, the threshold no longer keeps a search to boxes of about its own size.
constexpr float MIN_SELECTIVE_THRESHOLD = 0.1F;

// Sets the grid's finest level a little above the mean level of a sample, and further where sizes are spread,
// since a tile takes as long as its largest box's search. The spread counts only up to a limit, so that a few
// vast boxes do not crowd all the others into one cell. One warp calls this.
DEVICE void coarsen_grid(nms_tiled &tiled, const nms_gpu_image &work) {
    constexpr uint32_t SAMPLES = 4 * WARP;
    constexpr float MAX_LEVELS_FOR_SPREAD = 2;
    int32_t levels[2] = {}, squares[2] = {}, found = 0;
    for (uint32_t sample = lane_index(); sample < SAMPLES; sample += WARP) {
        const uint64_t key = tiled.candidates.keys[uint64_t{sample} * tiled.candidates.count / SAMPLES];
        nms_box box;
        if (load_candidate<false>(work, key, box) && !nms_is_inert(&box)) {
            const int32_t own[2] = {level_of(box.x2 - box.x1), level_of(box.y2 - box.y1)};
            for (int axis = 0; axis < 2; axis++) {
                levels[axis] += own[axis];
                squares[axis] += own[axis] * own[axis];
            }
            found++;
        }
    }
    found = warp_sum(found);
    for (int axis = 0; axis < 2 && found > 0; axis++) {
        const float mean = static_cast<float>(warp_sum(levels[axis])) / static_cast<float>(found);
        const float square = static_cast<float>(warp_sum(squares[axis])) / static_cast<float>(found);
        const float spread = sqrtf(fmaxf(square - mean * mean, 0.0F));
        const float level = mean + 1.5F + fminf(0.5F * spread, MAX_LEVELS_FOR_SPREAD);
        if (lane_index() == 0)
            tiled.finest_level[axis] = static_cast<int32_t>(fminf(floorf(level), 127.0F));
    }
}

static __global__ void __launch_bounds__(THREADS) start_tiled(nms_tiled_batch all) {
    __shared__ nms_tiled tiled;
    pdl_trigger();
    block_copy(&tiled, &all.host_desc[blockIdx.x]);
    for (size_t chain = blockIdx.y * THREADS + threadIdx.x; chain <= tiled.chain_mask;
         chain += size_t{gridDim.y} * THREADS) {
        tiled.chains[chain] = END_OF_CHAIN;
        if (tiled.class_counters)
            tiled.class_counters[chain] = {FREE_COUNTER.label, 0};
    }
    if (blockIdx.y > 0 || warp_index() > 0)
        return;
    if (tiled.overlap.share == 0 || tiled.overlap.threshold < MIN_SELECTIVE_THRESHOLD)
        coarsen_grid(tiled, all.images[tiled.whole.image]);
    if (lane_index() == 0) {
        all.segments[blockIdx.x] = tiled;
        all.lists[blockIdx.x] = tiled.candidates;
    }
}

template <bool PLAIN> DEVICE bool is_suppressed_by_any(const nms_tiled &tiled, const nms_box &box) {
    for (uint32_t first = 0; first < tiled.kept_count; first += WARP) {
        const nms_box kept = tiled.nodes[LESSER(first + lane_index(), tiled.kept_count - 1)].box;
        if (lanes_where(suppresses<PLAIN>(kept, box, tiled.overlap)))
            return true;
    }
    return false;
}

// Where the cells are too many or a chain too long, reading every kept box is faster, and bounds the time.
template <bool PLAIN> DEVICE bool is_suppressed(const nms_tiled &tiled, const nms_box &box) {
    const grid_search along_x(tiled, 0, box.x1, box.x2, box.bound),
        along_y(tiled, 1, box.y1, box.y2, box.bound);
    const uint64_t columns = along_x.cell_count(), rows = along_y.cell_count(),
                   affordable = tiled.kept_count / 4;
    if (columns > affordable || rows > affordable || columns * rows > affordable)
        return is_suppressed_by_any<PLAIN>(tiled, box);

    const auto cells = static_cast<uint32_t>(columns * rows), width = static_cast<uint32_t>(columns);
    uint32_t steps_left = WARP + tiled.kept_count / WARP;
    for (uint32_t first = 0; first < cells; first += 2 * WARP) {
        uint32_t next[2];
#pragma unroll
        for (unsigned k = 0; k < 2; k++) {
            uint32_t cell = first + k * WARP + lane_index();
            next[k] = cell < cells ? tiled.chains[chain_of(tiled, along_x.cell(cell % width),
                                                           along_y.cell(cell / width), box.label)]
                                   : END_OF_CHAIN;
        }
        while (lanes_where((next[0] & next[1]) != END_OF_CHAIN)) {
            if (steps_left-- == 0)
                return is_suppressed_by_any<PLAIN>(tiled, box);
            const nms_node nodes[2] = {tiled.nodes[next[0] == END_OF_CHAIN ? 0 : next[0]],
                                       tiled.nodes[next[1] == END_OF_CHAIN ? 0 : next[1]]};
            bool suppressed = false;
#pragma unroll
            for (unsigned k = 0; k < 2; k++) {
                suppressed |= suppresses<PLAIN>(nodes[k].box, box, tiled.overlap);
                next[k] = next[k] == END_OF_CHAIN ? END_OF_CHAIN : nodes[k].next;
            }
            if (lanes_where(suppressed))
                return true;
        }
    }
    return false;
}

template <bool PLAIN>
static __global__ void __launch_bounds__(THREADS) screen(nms_tiled_batch all, uint32_t tile) {
    __shared__ nms_tiled tiled;
    pdl_wait_and_trigger();
    block_copy(&tiled, &all.segments[blockIdx.x]);
    const uint32_t index = blockIdx.y * (THREADS / WARP) + warp_index();
    if (index >= tile_length(tiled, tile))
        return;

    nms_box box;
    const bool is_valid =
        load_candidate<PLAIN>(all.images[tiled.whole.image], tile_keys(tiled, tile)[index], box);
    const uint32_t same_class = tiled.class_counters ? kept_of_class(tiled, box.label) : 0;
    const bool dropped = !is_valid || same_class >= tiled.class_cap ||
                         (tiled.kept_count > 0 && !nms_is_inert(&box) && is_suppressed<PLAIN>(tiled, box));
    if (lane_index() == 0)
        store_in_tile(tiled, index, box, dropped ? DROPPED : same_class);
}

void nms_launch_tiled_start(const nms_tiled_batch *all, void *stream) {
    dim3 grid(all->count, blocks_each(divide_up(all->longest, UINT64_C(4) * THREADS), all->count));
    launch(start_tiled, grid, THREADS, stream, *all);
    key_lists_sort(all->lists, all->count, all->longest, all->f64_scores, nullptr, stream);
}

void nms_launch_screen(const nms_tiled_batch *all, uint32_t tile, void *stream) {
    pdl_launch(all->plain ? screen<true> : screen<false>,
               dim3(all->count, all->widest_tile / (THREADS / WARP)), THREADS, stream, *all, tile);
}
