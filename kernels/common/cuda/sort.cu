// Blocks sort runs of 1,024 keys, and each later launch merges 32 runs into one: three launches for a
// million.
#include "kernels/common/cuda/sort.h"

#include "kernels/common/cuda/pdl.cuh"

constexpr unsigned MERGE_THREADS = 256;
constexpr unsigned LANES_PER_KEY = 4;
constexpr unsigned MAX_SEARCHES = KEY_SORT_WAYS / LANES_PER_KEY;
constexpr unsigned KEYS_PER_BLOCK = MERGE_THREADS / LANES_PER_KEY;

template <bool F64>
static __global__ void __launch_bounds__(KEY_SORT_RUN)
    sort_runs(const key_list *lists, const uint32_t *skip) {
    __shared__ uint64_t exchange[KEY_SORT_RUN];
    pdl_wait_and_trigger();
    const key_list list = lists[blockIdx.x];
    if (!list.spare || (skip && *skip))
        return;
    for (uint32_t start = blockIdx.y * KEY_SORT_RUN; start < list.count; start += gridDim.y * KEY_SORT_RUN) {
        uint32_t count = LESSER(list.count - start, static_cast<uint32_t>(KEY_SORT_RUN));
        uint64_t key = block_sort(threadIdx.x < count ? list.keys[start + threadIdx.x] : 0, count, exchange,
                                  key_greater<F64>{list.order});
        if (threadIdx.x < count)
            list.keys[start + threadIdx.x] = key;
    }
}

// How many keys are greater than `key` in this lane's share of the runs, which hold `count` keys between
// them.
template <unsigned SEARCHES, typename Greater>
DEVICE uint32_t count_greater(const uint64_t *keys, uint32_t count, uint32_t run, uint64_t key,
                              Greater is_greater) {
    uint32_t greater[SEARCHES] = {};
    auto advance = [&](uint32_t step) {
#pragma unroll
        for (unsigned search = 0; search < SEARCHES; search++) {
            uint64_t first =
                static_cast<uint64_t>(search * LANES_PER_KEY + threadIdx.x % LANES_PER_KEY) * run;
            uint64_t probe = first + greater[search] + step - 1;
            greater[search] += is_greater(probe < count ? keys[probe] : 0, key) ? step : 0;
        }
    };
    for (uint32_t step = run / 2; step > 0; step /= 2)
        advance(step);
    advance(1);
    uint32_t total = 0;
    for (uint32_t in_run : greater)
        total += in_run;
    return total;
}

// A key's place in the merged run is the number of keys greater than it, so no thread waits for another.
template <bool F64>
static __global__ void __launch_bounds__(MERGE_THREADS)
    merge_runs(const key_list *lists, const uint32_t *skip, uint32_t run, bool from_spare) {
    pdl_wait_and_trigger();
    const key_list list = lists[blockIdx.x];
    if (!list.spare || list.count <= run || (skip && *skip))
        return;
    const uint64_t *from = from_spare ? list.spare : list.keys;
    uint64_t *to = from_spare ? list.keys : list.spare;
    const key_greater<F64> is_greater = {list.order};
    uint64_t merged = static_cast<uint64_t>(run) * KEY_SORT_WAYS;
    for (uint32_t first = blockIdx.y * KEYS_PER_BLOCK; first < list.count;
         first += gridDim.y * KEYS_PER_BLOCK) {
        const uint32_t index = first + threadIdx.x / LANES_PER_KEY;
        const uint64_t key = from[LESSER(index, list.count - 1)], start = first & ~(merged - 1);
        const auto count = static_cast<uint32_t>(LESSER(merged, list.count - start));
        const uint32_t searches = (count - 1) / run / LANES_PER_KEY + 1;
        uint32_t place = searches == 1 ? count_greater<1>(from + start, count, run, key, is_greater)
                         : searches == 2
                             ? count_greater<2>(from + start, count, run, key, is_greater)
                             : count_greater<MAX_SEARCHES>(from + start, count, run, key, is_greater);
        for (int distance = 1; distance < static_cast<int>(LANES_PER_KEY); distance *= 2)
            place += __shfl_xor_sync(ALL_LANES, place, distance);
        if (index < list.count && threadIdx.x % LANES_PER_KEY == 0)
            to[start + place] = key;
    }
}

void key_lists_sort(const key_list *lists, uint32_t list_count, uint32_t longest, bool has_f64_values,
                    const uint32_t *skip, void *stream) {
    dim3 grid(list_count, blocks_each(divide_up(longest, KEY_SORT_RUN), list_count * UINT64_C(4)));
    pdl_launch(has_f64_values ? sort_runs<true> : sort_runs<false>, grid, KEY_SORT_RUN, stream, lists, skip);
    grid.y = blocks_each(divide_up(longest, KEYS_PER_BLOCK), list_count);
    bool from_spare = false;
    for (uint64_t run = KEY_SORT_RUN; run < longest; run *= KEY_SORT_WAYS, from_spare = !from_spare)
        pdl_launch(has_f64_values ? merge_runs<true> : merge_runs<false>, grid, MERGE_THREADS, stream, lists,
                   skip, static_cast<uint32_t>(run), from_spare);
}
