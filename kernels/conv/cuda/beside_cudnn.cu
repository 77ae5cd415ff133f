// What cuDNN's passes leave to kiln: a bias, db, and the search for values that make dx need a redo.
#include "kernels/conv/cuda/coords.cuh"

int conv_current_gpu() {
    int gpu = -1;
#ifdef __CUDACC__
    cudaGetDevice(&gpu);
#endif
    return gpu;
}

// A block sums one split of the pixels. Its lanes take neighbouring filters where those lie side by side.
template <typename Stored>
static __global__ void __launch_bounds__(CONV_SIMPLE_THREADS) sum_dy(conv_work work, uint64_t first_block) {
    __shared__ float sums[CONV_SIMPLE_THREADS];
    const strided &dy = work.problem.y;
    const uint32_t pixels = work.problem.axes[0].output * work.problem.axes[1].output,
                   width = work.tile_columns;
    const uint32_t step = CONV_SIMPLE_THREADS / width;
    block_digits block(first_block);
    const uint32_t filter = block.take(divide_up(work.columns, width)) * width + threadIdx.x % width,
                   part = block.rest();
    const uint32_t first = part * work.split_depth,
                   end = LESSER(first + work.split_depth, work.problem.images * pixels);
    const int64_t pixel_stride = width > 1 ? work.columns : 1, image_stride = int64_t{pixels} * work.columns;
    const Stored *values = static_cast<const Stored *>(dy.data) + int64_t{filter} * (width > 1 ? 1 : pixels);
    float sum = 0;
#pragma unroll 8
    for (uint32_t depth = first + threadIdx.x / width; depth < (filter < work.columns ? end : 0);
         depth += step) {
        const uint32_t image = width > 1 ? 0 : depth / pixels;
        sum += widen(values[image * image_stride + (depth - image * pixels) * pixel_stride], dy.dtype);
    }
    sums[threadIdx.x] = sum;
    for (uint32_t distance = CONV_SIMPLE_THREADS / 2; distance >= width; distance /= 2) {
        __syncthreads();
        if (threadIdx.x < distance)
            sums[threadIdx.x] += sums[threadIdx.x + distance];
    }
    if (threadIdx.x < width && filter < work.columns)
        static_cast<float *>(work.partials)[uint64_t{part} * work.columns + filter] = sums[threadIdx.x];
}

void conv_launch_sum_dy(const void *given, gpu_part part) {
    const conv_work &work = *static_cast<const conv_work *>(given);
    launch(work.mode == CONV_HALVES ? sum_dy<uint16_t> : sum_dy<float>, part.blocks, CONV_SIMPLE_THREADS,
           part.stream, work, part.first_block);
}

template <typename Stored>
static __global__ void __launch_bounds__(CONV_SIMPLE_THREADS)
    find_nonfinite(conv_search search, uint64_t first_block) {
    constexpr unsigned AT_ONCE = CONV_PACK_BYTES / sizeof(Stored);
    struct alignas(CONV_PACK_BYTES) pack {
        Stored at[AT_ONCE];
    };
    const auto *values = static_cast<const Stored *>(search.values);
    const uint64_t first = (first_block + blockIdx.x) * CONV_SWEPT_VALUES + uint64_t{threadIdx.x} * AT_ONCE;
    float zeros[1][1] = {};
#pragma unroll
    for (unsigned done = 0; done < CONV_SWEPT_VALUES; done += CONV_SIMPLE_THREADS * AT_ONCE) {
        const uint64_t at = first + done;
        const bool is_whole = at + AT_ONCE <= search.count;
        const pack found = is_whole ? *reinterpret_cast<const pack *>(values + at) : pack{};
#pragma unroll
        for (const Stored value : found.at)
            zeros[0][0] += 0 * widen(value, search.dtype);
        for (uint64_t rest = at; !is_whole && rest < search.count; rest++)
            zeros[0][0] += 0 * widen(values[rest], search.dtype);
    }
    ask_for_redo_on_nan(search.trigger, zeros);
}

void conv_launch_search(const void *given, gpu_part part) {
    const conv_search &search = *static_cast<const conv_search *>(given);
    launch(search.dtype == KILN_F32 ? find_nonfinite<float> : find_nonfinite<uint16_t>, part.blocks,
           CONV_SIMPLE_THREADS, part.stream, search, part.first_block);
}

// y is dense, in float32, with its channels first.
static __global__ void __launch_bounds__(CONV_SIMPLE_THREADS)
    add_bias(conv_problem problem, uint64_t first_block) {
    constexpr unsigned EACH = CONV_SWEPT_VALUES / CONV_SIMPLE_THREADS;
    const uint32_t pixels = problem.axes[0].output * problem.axes[1].output,
                   count = problem.images * problem.filters * pixels;
    const auto first = static_cast<uint32_t>((first_block + blockIdx.x) * CONV_SWEPT_VALUES + threadIdx.x);
    auto *y = static_cast<float *>(problem.y.data);
    float sums[EACH];
#pragma unroll
    for (unsigned i = 0; i < EACH; i++)
        if (const uint32_t at = first + i * CONV_SIMPLE_THREADS; at < count)
            sums[i] = y[at] + load_float(problem.bias.data, problem.bias.dtype,
                                         at / pixels % problem.filters * problem.bias.strides[0]);
#pragma unroll
    for (unsigned i = 0; i < EACH; i++)
        if (const uint32_t at = first + i * CONV_SIMPLE_THREADS; at < count)
            y[at] = sums[i];
}

void conv_launch_add_bias(const void *problem, gpu_part part) {
    launch(add_bias, part.blocks, CONV_SIMPLE_THREADS, part.stream,
           *static_cast<const conv_problem *>(problem), part.first_block);
}
