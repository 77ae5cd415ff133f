// Opens the sweeps, and screens each wave against the boxes kept before it: a warp for each candidate.
#include "kernels/nms/cuda/grid.cuh"
#include "kernels/nms/cuda/sweep.cuh"

constexpr unsigned THREADS = 256;

static __global__ void __launch_bounds__(THREADS) open_sweeps(nms_sweeps all) {
    __shared__ nms_sweep sweep;
    block_copy(&sweep, &all.posted[blockIdx.x]);
    if (blockIdx.y == 0 && threadIdx.x == 0) {
        all.sweeps[blockIdx.x] = sweep;
        all.lists[blockIdx.x] = sweep.candidates;
    }
    for (size_t chain = blockIdx.y * THREADS + threadIdx.x; chain <= sweep.head_mask;
         chain += size_t{gridDim.y} * THREADS)
        sweep.heads[chain] = END_OF_CHAIN;
}

// Returns the candidate's note.
template <bool PLAIN> DEVICE uint32_t screen_against_all(const nms_sweep &sweep, const nms_box &box) {
    uint32_t classmates = 0;
    for (uint32_t first = 0; first < sweep.kept_count; first += WARP) {
        uint32_t index = first + lane_index();
        const nms_box kept = sweep.nodes[LESSER(index, sweep.kept_count - 1)].box;
        if (lanes_where(suppresses<PLAIN>(kept, box, sweep.overlap)))
            return DROPPED;
        if (sweep.class_cap == NMS_NO_CAP)
            continue;
        classmates += __popc(lanes_where(index < sweep.kept_count && kept.label == box.label));
        if (classmates >= sweep.class_cap)
            return DROPPED;
    }
    return classmates;
}

// Where the cells are too many or a chain too long, reading every kept box is faster, and bounds the time.
template <bool PLAIN> DEVICE uint32_t screen_through_grid(const nms_sweep &sweep, const nms_box &box) {
    const grid_search along_x(sweep, 0, box.x1, box.x2, nms_area(&box)),
        along_y(sweep, 1, box.y1, box.y2, nms_area(&box));
    const uint64_t columns = along_x.cell_count(), rows = along_y.cell_count(),
                   affordable = sweep.kept_count / 4;
    if (columns > affordable || rows > affordable || columns * rows > affordable)
        return screen_against_all<PLAIN>(sweep, box);

    const auto cells = static_cast<uint32_t>(columns * rows), width = static_cast<uint32_t>(columns);
    uint32_t steps_left = WARP + sweep.kept_count / WARP;
    for (uint32_t first = 0; first < cells; first += 2 * WARP) {
        uint32_t next[2];
#pragma unroll
        for (unsigned k = 0; k < 2; k++) {
            uint32_t cell = first + k * WARP + lane_index();
            next[k] = cell < cells ? sweep.heads[chain_of(sweep, along_x.cell(cell % width),
                                                          along_y.cell(cell / width), box.label)]
                                   : END_OF_CHAIN;
        }
        while (lanes_where((next[0] & next[1]) != END_OF_CHAIN)) {
            if (steps_left-- == 0)
                return screen_against_all<PLAIN>(sweep, box);
            const nms_node nodes[2] = {sweep.nodes[next[0] == END_OF_CHAIN ? 0 : next[0]],
                                       sweep.nodes[next[1] == END_OF_CHAIN ? 0 : next[1]]};
            bool suppressed = false;
#pragma unroll
            for (unsigned k = 0; k < 2; k++) {
                suppressed |= suppresses<PLAIN>(nodes[k].box, box, sweep.overlap);
                next[k] = next[k] == END_OF_CHAIN ? END_OF_CHAIN : nodes[k].next;
            }
            if (lanes_where(suppressed))
                return DROPPED;
        }
    }
    return 0;
}

template <bool PLAIN>
static __global__ void __launch_bounds__(THREADS) screen(nms_sweeps all, uint32_t wave) {
    __shared__ nms_sweep sweep;
    block_copy(&sweep, &all.sweeps[blockIdx.x]);
    const uint32_t index = blockIdx.y * (THREADS / WARP) + warp_index();
    if (index >= wave_length(sweep, wave))
        return;

    nms_box box;
    uint32_t note =
        load_candidate<PLAIN>(all.images[sweep.image], wave_keys(sweep, wave)[index], box) ? 0 : DROPPED;
    if (note != DROPPED && sweep.kept_count > 0) {
        if (sweep.class_cap != NMS_NO_CAP)
            note = screen_against_all<PLAIN>(sweep, box);
        else if (!nms_is_inert(&box))
            note = screen_through_grid<PLAIN>(sweep, box);
    }
    if (note == DROPPED)
        box.bound = INFINITY;
    if (lane_index() == 0) {
        reinterpret_cast<float4 *>(sweep.corners)[index] = corners_of(box);
        reinterpret_cast<uint2 *>(sweep.tags)[index] = tags_of(box);
        sweep.notes[index] = note;
    }
}

void nms_launch_sweep_start(const nms_sweeps *all, void *stream) {
    dim3 grid(all->count, blocks_each(divide_up(all->longest, UINT64_C(4) * THREADS), all->count));
    launch(open_sweeps, grid, THREADS, stream, *all);
    key_lists_sort(all->lists, all->count, all->longest, nullptr, stream);
}

void nms_launch_screen(const nms_sweeps *all, uint32_t wave, void *stream) {
    launch(all->plain ? screen<true> : screen<false>, dim3(all->count, all->widest_wave / (THREADS / WARP)),
           THREADS, stream, *all, wave);
}
