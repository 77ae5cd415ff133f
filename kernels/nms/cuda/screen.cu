// Opens the sweeps, and screens each wave against the boxes kept before it: a warp for each candidate.
#include "kernels/nms/cuda/class_tally.cuh"
#include "kernels/nms/cuda/grid.cuh"
#include "kernels/nms/cuda/sweep.cuh"

constexpr unsigned THREADS = 256;

// Below this, the threshold no longer keeps a search to boxes of about its own size.
constexpr float LEAST_TELLING_THRESHOLD = 0.1F;

// One warp calls this. The level is a little above the mean of a sample's, and further where they are spread:
// a wave takes as long as its largest box's search. A few vast boxes must not crowd all the others into one
// cell.
DEVICE void coarsen_grid(nms_sweep &sweep, const nms_gpu_image &work) {
    constexpr uint32_t SAMPLES = 4 * WARP;
    constexpr float MAX_LEVELS_FOR_SPREAD = 2;
    int32_t levels[2] = {}, squares[2] = {}, found = 0;
    for (uint32_t sample = lane_index(); sample < SAMPLES; sample += WARP) {
        const uint64_t key = sweep.candidates.keys[uint64_t{sample} * sweep.candidates.count / SAMPLES];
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
            sweep.finest_level[axis] = static_cast<int32_t>(fminf(floorf(level), 127.0F));
    }
}

static __global__ void __launch_bounds__(THREADS) open_sweeps(nms_sweeps all) {
    __shared__ nms_sweep sweep;
    pdl_trigger();
    block_copy(&sweep, &all.posted[blockIdx.x]);
    for (size_t chain = blockIdx.y * THREADS + threadIdx.x; chain <= sweep.chain_mask;
         chain += size_t{gridDim.y} * THREADS) {
        sweep.chains[chain] = END_OF_CHAIN;
        if (sweep.tallies)
            sweep.tallies[chain] = {FREE_TALLY.label, 0};
    }
    if (blockIdx.y > 0 || warp_index() > 0)
        return;
    if (sweep.overlap.share == 0 || sweep.overlap.threshold < LEAST_TELLING_THRESHOLD)
        coarsen_grid(sweep, all.images[sweep.whole.image]);
    if (lane_index() == 0) {
        all.sweeps[blockIdx.x] = sweep;
        all.lists[blockIdx.x] = sweep.candidates;
    }
}

template <bool PLAIN> DEVICE bool is_suppressed_by_any(const nms_sweep &sweep, const nms_box &box) {
    for (uint32_t first = 0; first < sweep.kept_count; first += WARP) {
        const nms_box kept = sweep.nodes[LESSER(first + lane_index(), sweep.kept_count - 1)].box;
        if (lanes_where(suppresses<PLAIN>(kept, box, sweep.overlap)))
            return true;
    }
    return false;
}

// Where the cells are too many or a chain too long, reading every kept box is faster, and bounds the time.
template <bool PLAIN> DEVICE bool is_suppressed(const nms_sweep &sweep, const nms_box &box) {
    const grid_search along_x(sweep, 0, box.x1, box.x2, box.bound),
        along_y(sweep, 1, box.y1, box.y2, box.bound);
    const uint64_t columns = along_x.cell_count(), rows = along_y.cell_count(),
                   affordable = sweep.kept_count / 4;
    if (columns > affordable || rows > affordable || columns * rows > affordable)
        return is_suppressed_by_any<PLAIN>(sweep, box);

    const auto cells = static_cast<uint32_t>(columns * rows), width = static_cast<uint32_t>(columns);
    uint32_t steps_left = WARP + sweep.kept_count / WARP;
    for (uint32_t first = 0; first < cells; first += 2 * WARP) {
        uint32_t next[2];
#pragma unroll
        for (unsigned k = 0; k < 2; k++) {
            uint32_t cell = first + k * WARP + lane_index();
            next[k] = cell < cells ? sweep.chains[chain_of(sweep, along_x.cell(cell % width),
                                                           along_y.cell(cell / width), box.label)]
                                   : END_OF_CHAIN;
        }
        while (lanes_where((next[0] & next[1]) != END_OF_CHAIN)) {
            if (steps_left-- == 0)
                return is_suppressed_by_any<PLAIN>(sweep, box);
            const nms_node nodes[2] = {sweep.nodes[next[0] == END_OF_CHAIN ? 0 : next[0]],
                                       sweep.nodes[next[1] == END_OF_CHAIN ? 0 : next[1]]};
            bool suppressed = false;
#pragma unroll
            for (unsigned k = 0; k < 2; k++) {
                suppressed |= suppresses<PLAIN>(nodes[k].box, box, sweep.overlap);
                next[k] = next[k] == END_OF_CHAIN ? END_OF_CHAIN : nodes[k].next;
            }
            if (lanes_where(suppressed))
                return true;
        }
    }
    return false;
}

template <bool PLAIN>
static __global__ void __launch_bounds__(THREADS) screen(nms_sweeps all, uint32_t wave) {
    __shared__ nms_sweep sweep;
    pdl_wait_and_trigger();
    block_copy(&sweep, &all.sweeps[blockIdx.x]);
    const uint32_t index = blockIdx.y * (THREADS / WARP) + warp_index();
    if (index >= wave_length(sweep, wave))
        return;

    nms_box box;
    const bool is_sound =
        load_candidate<PLAIN>(all.images[sweep.whole.image], wave_keys(sweep, wave)[index], box);
    const uint32_t classmates = sweep.tallies ? kept_of_class(sweep, box.label) : 0;
    const bool dropped = !is_sound || classmates >= sweep.class_cap ||
                         (sweep.kept_count > 0 && !nms_is_inert(&box) && is_suppressed<PLAIN>(sweep, box));
    if (lane_index() == 0)
        store_in_wave(sweep, index, box, dropped ? DROPPED : classmates);
}

void nms_launch_sweep_start(const nms_sweeps *all, void *stream) {
    dim3 grid(all->count, blocks_each(divide_up(all->longest, UINT64_C(4) * THREADS), all->count));
    launch(open_sweeps, grid, THREADS, stream, *all);
    key_lists_sort(all->lists, all->count, all->longest, all->f64_scores, nullptr, stream);
}

void nms_launch_screen(const nms_sweeps *all, uint32_t wave, void *stream) {
    pdl_launch(all->plain ? screen<true> : screen<false>,
               dim3(all->count, all->widest_wave / (THREADS / WARP)), THREADS, stream, *all, wave);
}
