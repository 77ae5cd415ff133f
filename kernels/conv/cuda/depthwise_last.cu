// The passes of any depthwise layer whose channels lie side by side. The benchmark row
// `peer-conv-depthwise-stride-2` gains from it.
#include "kernels/conv/cuda/channel_run.cuh"

// nvcc 13.0 never finishes compiling sum_taps if this is inlined.
static __device__ __attribute__((noinline)) void find_phase(conv_part *part, const viewed_work &work,
                                                            uint32_t phase) {
    *part = part_of(work, 0, phase);
}

// y or dx. The weights of the block's channels lie in shared memory.
template <kiln_dtype DTYPE, bool ALIGNED>
static __global__ void __launch_bounds__(CONV_THREADS, 4)
    sum_taps(const __grid_constant__ viewed_work work, uint64_t first_block) {
    constexpr unsigned OWN_ROWS = 4;
    __shared__ conv_part part; // of the first group
    __shared__ conv_coord depths[CONV_MAX_DEPTHWISE_LAST_TAPS];
    __shared__ channel_pack<float> weights[CONV_MAX_DEPTHWISE_LAST_TAPS][LANES];
    const conv_view &view = work.view;
    const conv_problem &problem = work.problem;
    block_digits block(first_block);
    const channel_run<DTYPE, ALIGNED> channels(
        problem, block.take(divide_up(problem.groups, CONV_CHANNELS_PER_BLOCK)));
    if (const uint32_t phase = block.take(work.parts); threadIdx.x == 0)
        find_phase(&part, work, phase);
    __syncthreads();
    const uint32_t team = threadIdx.x / LANES, first_row = block.rest() * CONV_DEPTHWISE_LAST_PIXEL_ROWS;
    for (uint32_t depth = team; depth < part.end_depth; depth += TEAMS) {
        const digits index = split(part.depth, depth);
        if (threadIdx.x % LANES == 0)
            depths[depth] = coord_at(view.left_depth, index);
        const uint64_t first =
            part.right_origin + channels.first * view.right_group + coord_at(view.right_depth, index).offset;
#pragma unroll
        for (unsigned i = 0; i < WIDTH; i++)
            weights[depth][threadIdx.x % LANES].at[i] =
                i < channels.count
                    ? widen(*at_address<const stored_as<DTYPE>>(first + i * view.right_group), DTYPE)
                    : 0;
    }
    float biases[WIDTH];
    channels.load_biases(biases, problem);
    __syncthreads();
#pragma unroll 1
    for (uint32_t row = first_row + team;
         row < LESSER(first_row + CONV_DEPTHWISE_LAST_PIXEL_ROWS, part.rows.count); row += OWN_ROWS * TEAMS) {
        conv_coord pixels[OWN_ROWS];
        uint64_t results[OWN_ROWS];
#pragma unroll
        for (unsigned j = 0; j < OWN_ROWS; j++) {
            const digits index = split(part.rows, LESSER(row + j * TEAMS, part.rows.count - 1));
            pixels[j] = part.left_origin + coord_at(view.left_rows, index);
            pixels[j].offset += channels.first * view.left_group;
            results[j] = part.result_origin + channels.first * view.result_group +
                         coord_at(view.result_rows, index).offset;
        }
        float sums[OWN_ROWS][WIDTH] = {};
#pragma unroll 3
        for (uint32_t depth = 0; depth < part.end_depth; depth++) {
            const channel_pack<float> weight = weights[depth][threadIdx.x % LANES];
#pragma unroll
            for (unsigned j = 0; j < OWN_ROWS; j++) {
                const conv_coord place = pixels[j] + depths[depth];
                float values[WIDTH];
                channels.load(values, place.offset, view.left_group,
                              lies_within(place, view.height, view.width));
#pragma unroll
                for (unsigned i = 0; i < WIDTH; i++)
                    sums[j][i] = fmaf(values[i], weight.at[i], sums[j][i]);
            }
        }
        ask_for_redo_on_nan(work.trigger, sums);
#pragma unroll
        for (unsigned j = 0; j < OWN_ROWS; j++) {
#pragma unroll
            for (unsigned i = 0; i < WIDTH; i++)
                sums[j][i] += biases[i];
            if (row + j * TEAMS < part.rows.count)
                channels.store(sums[j], results[j], view.result_group);
        }
    }
}

// dw and db. Each thread has a part of every sum of its channels, and the parts are added in a fixed order.
template <kiln_dtype DTYPE, bool ALIGNED>
static __global__ void __launch_bounds__(CONV_THREADS, 3) sum_pixels(viewed_work work, uint64_t first_block) {
    constexpr unsigned ROWS = CONV_DEPTHWISE_TAP_ROWS;
    __shared__ conv_coord taps[ROWS];
    const conv_view &view = work.view;
    block_digits block(first_block);
    const uint32_t tile = block.take(divide_up(work.problem.groups, CONV_CHANNELS_PER_BLOCK));
    const uint32_t first_row = block.take(divide_up(work.rows, ROWS)) * ROWS, team = threadIdx.x / LANES;
    const channel_run<DTYPE, ALIGNED> channels(work.problem, tile);
    const conv_part part = part_of(work, channels.first, block.rest());
    if (const uint32_t row = first_row + threadIdx.x; threadIdx.x < ROWS)
        taps[threadIdx.x] = row < part.rows.count ? coord_at(view.left_rows, split(part.rows, row))
                                                  : conv_coord{0, OUTSIDE, 0};
    __syncthreads();
    float sums[ROWS][WIDTH] = {}, totals[WIDTH] = {};
#pragma unroll 2
    for (uint32_t depth = part.first_depth + team; depth < part.end_depth; depth += TEAMS) {
        const digits index = split(part.depth, depth);
        const conv_coord pixel = part.left_origin + coord_at(view.left_depth, index);
        float gradients[WIDTH];
        channels.load(gradients, part.right_origin + coord_at(view.right_depth, index).offset,
                      view.right_group, true);
#pragma unroll
        for (unsigned j = 0; j < ROWS; j++) {
            const conv_coord place = pixel + taps[j];
            float values[WIDTH];
            channels.load(values, place.offset, view.left_group, lies_within(place, view.height, view.width));
#pragma unroll
            for (unsigned i = 0; i < WIDTH; i++)
                sums[j][i] = fmaf(values[i], gradients[i], sums[j][i]);
        }
#pragma unroll
        for (unsigned i = 0; i < WIDTH; i++)
            totals[i] += gradients[i];
    }
#pragma unroll
    for (unsigned at = 0; at < ROWS * WIDTH; at++)
        if (first_row + at / WIDTH == part.rows.count)
            sums[at / WIDTH][at % WIDTH] = totals[at % WIDTH];
    store_partials(sums, work, tile, first_row, block.rest());
}

template <kiln_dtype DTYPE> static void launch_in_type(const conv_work &work, gpu_part part) {
    const bool is_aligned = conv_has_whole_channel_runs(&work);
    auto *kernel = is_aligned ? sum_taps<DTYPE, true> : sum_taps<DTYPE, false>;
    if (work.pass == CONV_PASS_DW)
        kernel = is_aligned ? sum_pixels<DTYPE, true> : sum_pixels<DTYPE, false>;
    launch(kernel, part.blocks, CONV_THREADS, part.stream, viewed_work{work, conv_view_of(&work)},
           part.first_block);
}

void conv_launch_depthwise_last(const void *given, gpu_part part) {
    const conv_work &work = *static_cast<const conv_work *>(given);
    const kiln_dtype dtype = work.problem.x.dtype;
    (dtype == KILN_F32   ? launch_in_type<KILN_F32>
     : dtype == KILN_F16 ? launch_in_type<KILN_F16>
                         : launch_in_type<KILN_BF16>)(work, part);
}
