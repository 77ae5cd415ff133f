// Decides a wave, and adds what it keeps to the image's result and to the grid. One block for each sweep.
#include "kernels/nms/cuda/capped_rounds.cuh"
#include "kernels/nms/cuda/class_tally.cuh"
#include "kernels/nms/cuda/emit.cuh"
#include "kernels/nms/cuda/grid.cuh"

constexpr unsigned THREADS = ROUND_TILE, TILES = NMS_WAVE / THREADS;

// Returns the rest of the chain.
DEVICE uint32_t add_to_grid(const nms_sweep &sweep, const nms_box &box, uint32_t place, level_range &levels) {
    const grid_cell cells[2] = {cell_of(sweep, 0, box.x1, box.x2), cell_of(sweep, 1, box.y1, box.y2)};
    for (int axis = 0; axis < 2; axis++) {
        levels.least[axis] = LESSER(levels.least[axis], cells[axis].level);
        levels.greatest[axis] = GREATER(levels.greatest[axis], cells[axis].level);
    }
    return atomicExch(&sweep.chains[chain_of(sweep, cells[0], cells[1], box.label)], place);
}

// Step by step for all of a thread's boxes, so that their trips to memory overlap.
DEVICE void store_kept(const nms_sweep &sweep, nms_sweep &original, const uint32_t (&ranks)[TILES]) {
    nms_box boxes[TILES] = {};
    uint32_t next[TILES];
    level_range levels = sweep.levels;
#pragma unroll
    for (unsigned tile = 0; tile < TILES; tile++)
        if (ranks[tile] != NOT_KEPT)
            boxes[tile] = wave_box(sweep, tile * THREADS + threadIdx.x);
#pragma unroll
    for (unsigned tile = 0; tile < TILES; tile++) {
        bool findable = ranks[tile] != NOT_KEPT && !nms_is_inert(&boxes[tile]);
        next[tile] =
            findable ? add_to_grid(sweep, boxes[tile], sweep.kept_count + ranks[tile], levels) : END_OF_CHAIN;
    }
    for (int axis = 0; axis < 2; axis++) {
        if (levels.least[axis] < sweep.levels.least[axis])
            atomicMin(&original.levels.least[axis], levels.least[axis]);
        if (levels.greatest[axis] > sweep.levels.greatest[axis])
            atomicMax(&original.levels.greatest[axis], levels.greatest[axis]);
    }
#pragma unroll
    for (unsigned tile = 0; tile < TILES; tile++)
        if (ranks[tile] != NOT_KEPT)
            sweep.nodes[sweep.kept_count + ranks[tile]] = {boxes[tile], next[tile], 0};
    if (sweep.class_cap == NMS_NO_CAP)
        return;
#pragma unroll
    for (unsigned tile = 0; tile < TILES; tile++)
        count_in_classes(sweep, boxes[tile].label, ranks[tile] != NOT_KEPT);
}

DEVICE void commit(const nms_sweeps &all, nms_sweep &sweep, const verdicts &known, uint32_t wave,
                   uint32_t tiles) {
    __shared__ uint32_t first_kept;
    nms_sweep &original = all.sweeps[blockIdx.x];
    uint32_t ranks[TILES], total = 0;
#pragma unroll
    for (unsigned tile = 0; tile < TILES; tile++) {
        const uint32_t *words = known.kept + size_t{tile} * WARP;
        const uint32_t in_word = tile < tiles ? __popc(words[lane_index()]) : 0,
                       own = tile < tiles ? words[warp_index()] : 0;
        ranks[tile] =
            total + warp_sum(lane_index() < warp_index() ? in_word : 0U) + __popc(own & lanes_below());
        ranks[tile] = own >> lane_index() & 1 ? ranks[tile] : NOT_KEPT;
        total += warp_sum(in_word);
    }
    total = LESSER(total, sweep.cap - sweep.kept_count);
    uint32_t first = 0;
    if (threadIdx.x == 0) {
        first = atomicAdd(&all.kept[sweep.whole.image].count, total);
        original.kept_count = sweep.kept_count + total;
        if (all.posted && sweep.kept_count + total == sweep.cap)
            all.posted[blockIdx.x].full = 1;
    }
    uint64_t *result = all.kept[sweep.whole.image].keys, keys[TILES];
#pragma unroll
    for (unsigned tile = 0; tile < TILES; tile++) {
        ranks[tile] = ranks[tile] < total ? ranks[tile] : NOT_KEPT;
        keys[tile] = ranks[tile] != NOT_KEPT ? wave_keys(sweep, wave)[tile * THREADS + threadIdx.x] : 0;
    }
    // No candidate is left to look the last wave's boxes up.
    if (wave_length(sweep, wave + 1) > 0)
        store_kept(sweep, original, ranks);
    if (threadIdx.x == 0)
        first_kept = first;
    __syncthreads();
#pragma unroll
    for (unsigned tile = 0; tile < TILES; tile++)
        if (ranks[tile] != NOT_KEPT)
            result[first_kept + ranks[tile]] = keys[tile];
}

struct resolution {
    bool deferred;
    uint32_t kept; // means something only for a head
};

template <bool PLAIN> DEVICE resolution resolve_wave(const nms_sweeps &all, uint32_t wave) {
    __shared__ nms_sweep sweep;
    __shared__ verdicts known;
    pdl_block_copy_early(&sweep, &all.sweeps[blockIdx.x]);
    pdl_wait_and_trigger();
    const uint32_t length = wave_length(sweep, wave);
    const round_progress done = sweep.class_cap == NMS_NO_CAP
                                    ? decide_in_rounds<PLAIN>(sweep, known, length)
                                    : decide_in_capped_rounds<PLAIN>(sweep, known, length);

    const bool falls_short = sweep.candidates.count < sweep.whole.count && done.kept < sweep.cap;
    if (falls_short && threadIdx.x == 0)
        defer(all.deferrals, sweep.whole);
    if (!falls_short && length > 0)
        commit(all, sweep, known, wave, done.tiles);
    return {falls_short, LESSER(done.kept, sweep.cap)};
}

template <bool PLAIN>
static __global__ void __launch_bounds__(THREADS) resolve(nms_sweeps all, uint32_t wave) {
    resolve_wave<PLAIN>(all, wave);
}

template <bool PLAIN>
static __global__ void __launch_bounds__(THREADS) resolve_and_emit(nms_sweeps head, nms_pass pass) {
    __shared__ nms_gpu_image work;
    pdl_block_copy_early(&work, pass.images);
    const resolution found = resolve_wave<PLAIN>(head, 0);
    if (threadIdx.x == 0)
        *pass.deferred_count = found.deferred;
    __syncthreads();
    if (!found.deferred)
        emit_image(pass, work, work.kept.keys, found.kept, work.image.padded ? 0 : work.first_row);
}

void nms_launch_resolve(const nms_sweeps *all, uint32_t wave, void *stream) {
    pdl_launch(all->plain ? resolve<true> : resolve<false>, dim3(all->count), THREADS, stream, *all, wave);
}

void nms_launch_resolve_and_emit(const nms_sweeps *head, const nms_pass *pass, void *stream) {
    pdl_launch(head->plain ? resolve_and_emit<true> : resolve_and_emit<false>, dim3(1), THREADS, stream,
               *head, *pass);
}
