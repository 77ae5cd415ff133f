// Runs an alpha or beta recursion over a lattice, with one thread for each u.
//
// The u axis is cut into chunks of one block each, and the steps into tiles. A launch is one wavefront: chunk
// c does tile number wavefront - c, whose left edge chunk c - 1 wrote in the launch before. So no block waits
// for another, and the number of labels has no limit.
#ifndef KILN_LOSS_CUDA_WAVEFRONT_CUH
#define KILN_LOSS_CUDA_WAVEFRONT_CUH

#include "kernels/loss/cuda/place.cuh"

struct wavefront_tile {
    uint32_t item, direction, chunk;
    uint32_t u;          // this thread's, counted in the recursion's direction
    uint32_t origin;     // the tile's first step
    uint32_t begin, end; // the steps that are done here
    uint32_t left_end;   // the step at which the chunk before has ended
    uint32_t parity;
    bool resumes, pauses; // whether the chunk has steps in earlier and in later wavefronts
    bool has_right;
};

// Each u has work from step u on, for `span` steps. Returns false if the block has none in this wavefront.
DEVICE bool find_tile(wavefront_tile *tile, const loss_launch &launched, const loss_work &work,
                      const loss_place &place, const loss_item &item, uint32_t steps, uint32_t span) {
    const auto chunk = static_cast<uint32_t>(place.part) / work.directions;
    const uint32_t first_u = chunk * blockDim.x;
    const uint64_t origin = static_cast<uint64_t>(launched.wavefront - chunk) * launched.wavefront_steps;
    const uint32_t chunk_end = LESSER(steps, first_u + blockDim.x + span);
    if (item.infeasible || item.nonfinite || item.done || first_u > item.lengths.labels ||
        launched.wavefront < chunk || origin >= chunk_end)
        return false;
    tile->item = place.item;
    tile->direction = static_cast<uint32_t>(place.part) % work.directions;
    tile->chunk = chunk;
    tile->u = first_u + threadIdx.x;
    tile->origin = static_cast<uint32_t>(origin);
    tile->begin = GREATER(tile->origin, first_u);
    tile->end = LESSER(tile->origin + launched.wavefront_steps, chunk_end);
    tile->left_end = LESSER(steps, first_u + span);
    tile->parity = (launched.wavefront - chunk) % 2;
    tile->resumes = tile->begin > first_u;
    tile->pauses = tile->end < chunk_end;
    tile->has_right = first_u + blockDim.x <= item.lengths.labels;
    return tile->begin < tile->end;
}

// A Recursion has `input fetch(step)` and `void advance(step, input, double from_left, loss_pair &state)`,
// each called for the steps in order. The state's `label` is passed to u + 1. Inputs are fetched DEPTH steps
// ahead, and so also past the last step.
template <unsigned DEPTH, typename Recursion>
DEVICE loss_pair run_tile(const loss_work &work, const wavefront_tile &tile, Recursion &recursion) {
    static_assert(DEPTH % 2 == 0, "steps take turns at two buffers");
    __shared__ double handed[2][LOSS_WIDEST_CHUNK + 1], left_edge[LOSS_EDGE_STEPS];
    auto edge_of = [&](uint32_t chunk) {
        uint64_t row = (static_cast<uint64_t>(tile.direction) * work.chunks + chunk) * 2 + tile.parity;
        return row_of(work.edges, tile.item, UINT64_C(2) * work.directions * work.chunks, row,
                      LOSS_EDGE_STEPS);
    };
    for (uint32_t step = tile.begin + threadIdx.x; tile.chunk > 0 && step < tile.end; step += blockDim.x)
        left_edge[step - tile.origin] =
            step < tile.left_end ? edge_of(tile.chunk - 1)[step - tile.origin] : LOG_ZERO;
    if (threadIdx.x == 0)
        handed[0][0] = handed[1][0] = LOG_ZERO;
    double *right_edge = edge_of(tile.chunk);
    const bool at_left = threadIdx.x == 0 && tile.chunk > 0,
               at_right = threadIdx.x == blockDim.x - 1 && tile.has_right;

    loss_pair *carried =
        row_of(work.carried, tile.item, work.directions, tile.direction, work.u_count) + tile.u;
    const bool carries = tile.u < work.u_count;
    loss_pair state = tile.resumes && carries ? *carried : loss_pair{tile.u == 0 ? 0.0 : LOG_ZERO, LOG_ZERO};

    typename Recursion::input inputs[DEPTH], coming[DEPTH];
#pragma unroll
    for (unsigned i = 0; i < DEPTH; i++)
        coming[i] = recursion.fetch(tile.begin + i);
    for (uint32_t first = tile.begin; first < tile.end; first += DEPTH) {
#pragma unroll
        for (unsigned i = 0; i < DEPTH; i++) {
            inputs[i] = coming[i];
            coming[i] = recursion.fetch(first + DEPTH + i);
        }
#pragma unroll
        for (unsigned i = 0; i < DEPTH; i++) {
            const uint32_t step = first + i;
            if (step >= tile.end)
                break;
            handed[i % 2][threadIdx.x + 1] = state.label;
            if (at_right)
                right_edge[step - tile.origin] = state.label;
            __syncthreads();
            recursion.advance(step, inputs[i],
                              *(at_left ? &left_edge[step - tile.origin] : &handed[i % 2][threadIdx.x]),
                              state);
        }
    }
    if (tile.pauses && carries)
        *carried = state;
    return state;
}

// A load takes about as long as a few float32 steps, or as one float64 step.
template <bool EXACT> constexpr unsigned PREFETCH_STEPS = EXACT ? 2 : 8;

#endif
