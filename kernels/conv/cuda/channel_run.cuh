// What the kernels of channels-last depthwise layers share. A thread takes four neighbouring channels, so a
// warp's loads coalesce. A team is the threads that cover a block's channels once.
#ifndef KILN_CONV_CUDA_CHANNEL_RUN_CUH
#define KILN_CONV_CUDA_CHANNEL_RUN_CUH

#include "kernels/conv/cuda/coords.cuh"

constexpr unsigned WIDTH = CONV_CHANNELS_PER_THREAD, LANES = CONV_CHANNELS_PER_BLOCK / WIDTH,
                   TEAMS = CONV_THREADS / LANES;

template <typename Stored> struct alignas(WIDTH * sizeof(Stored)) channel_pack { Stored at[WIDTH]; };

template <kiln_dtype DTYPE> using stored_as = std::conditional_t<DTYPE == KILN_F32, float, uint16_t>;

// A thread's channels, which are the groups from `first` on.
template <kiln_dtype DTYPE, bool ALIGNED> struct channel_run {
    using stored = stored_as<DTYPE>;
    uint32_t first, count;

    __device__ __forceinline__ channel_run(const conv_problem &problem, uint32_t tile)
        : first(tile * CONV_CHANNELS_PER_BLOCK + threadIdx.x % LANES * WIDTH),
          count(GREATER(problem.groups, first) - first) {
    }

    // Unless they are ALIGNED, the channels lie `step` bytes apart.
    __device__ __forceinline__ void load(float (&values)[WIDTH], uint64_t address, uint64_t step,
                                         bool exists) const {
        // Halves stay in their words until they are used, since splitting them would wait for the load.
        constexpr unsigned PER_WORD = sizeof(uint32_t) / sizeof(stored);
        struct alignas(channel_pack<stored>) words {
            uint32_t at[WIDTH / PER_WORD];
        } found = {};
        if (ALIGNED && exists && count > 0)
            found = *at_address<const words>(address);
#pragma unroll
        for (unsigned i = 0; i < WIDTH; i++) {
            const uint32_t word = found.at[i / PER_WORD];
            if (!ALIGNED)
                values[i] =
                    exists && i < count ? widen(*at_address<const stored>(address + i * step), DTYPE) : 0;
            else if (DTYPE == KILN_F16)
                values[i] = float_of_f16(static_cast<uint16_t>(word >> i % 2 * 16));
            else
                values[i] = float_of_bits(DTYPE == KILN_F32 ? word : i % 2 ? word & 0xffff0000 : word << 16);
        }
    }

    __device__ __forceinline__ void load_biases(float (&biases)[WIDTH], const conv_problem &problem) const {
#pragma unroll
        for (unsigned i = 0; i < WIDTH; i++)
            biases[i] = problem.has_bias && i < count ? load_float(problem.bias.data, problem.bias.dtype,
                                                                   (first + i) * problem.bias.strides[0])
                                                      : 0;
    }

    __device__ __forceinline__ void store(const float (&values)[WIDTH], uint64_t address,
                                          uint64_t step) const {
        channel_pack<stored> narrowed;
#pragma unroll
        for (unsigned i = 0; i < WIDTH; i++) {
            if constexpr (DTYPE == KILN_F32)
                narrowed.at[i] = values[i];
            else
                narrowed.at[i] = half_of_float(values[i], DTYPE);
            if (!ALIGNED && i < count)
                *at_address<stored>(address + i * step) = narrowed.at[i];
        }
        if (ALIGNED && count > 0)
            *at_address<channel_pack<stored>>(address) = narrowed;
    }
};

// Adds the teams' parts of some rows of dw, in a fixed order, and stores them as one split's.
template <unsigned ROWS>
DEVICE void store_partials(const float (&sums)[ROWS][WIDTH], const conv_work &work, uint32_t tile,
                           uint32_t first_row, uint32_t split) {
    __shared__ float of_teams[TEAMS][ROWS][CONV_CHANNELS_PER_BLOCK];
#pragma unroll
    for (unsigned at = 0; at < ROWS * WIDTH; at++)
        of_teams[threadIdx.x / LANES][at / WIDTH][threadIdx.x % LANES * WIDTH + at % WIDTH] =
            sums[at / WIDTH][at % WIDTH];
    __syncthreads();
    for (unsigned at = threadIdx.x; at < ROWS * CONV_CHANNELS_PER_BLOCK; at += CONV_THREADS) {
        const uint32_t row = first_row + at % ROWS, group = tile * CONV_CHANNELS_PER_BLOCK + at / ROWS;
        float sum = 0;
        for (const auto &of_team : of_teams)
            sum += of_team[at % ROWS][at / ROWS];
        if (row < work.rows && group < work.problem.groups)
            static_cast<float *>(
                work.partials)[(uint64_t{split} * work.problem.groups + group) * work.rows + row] = sum;
    }
}

#endif
