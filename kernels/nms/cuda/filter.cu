// Reads the scores once, where they lie, and appends each candidate's key to the list of its segment. A block
// first sifts its scores by the floor alone, and then shares out the few that are left.
#include "kernels/nms/cuda/head.cuh"

constexpr unsigned THREADS = NMS_FILTER_THREADS, STEPS = NMS_FILTER_STEPS;
constexpr unsigned WIDEST_VECTOR = sizeof(uint4) / sizeof(uint16_t);
constexpr unsigned JUDGED_AT_ONCE = 4;
constexpr uint32_t LONG_LIST = 1 << 18;

// A place is a position less the block's first.
struct sieve {
    uint4 scores[STEPS * THREADS];
    uint16_t open[STEPS * THREADS * WIDEST_VECTOR];
    uint32_t open_count;
};

// Wraps below 0 at a skewed start.
DEVICE uint32_t position_of(const nms_gpu_image &work, uint32_t place) {
    const uint32_t block = blockIdx.x - work.first_filter_block;
    return block * STEPS * THREADS * work.scan.width + place - work.scan.skew;
}

DEVICE bool is_open(const nms_gpu_image &work, uint32_t position, float score) {
    return position < work.scan.span && (work.objectness || work.labels || score >= work.image.floor);
}

// `open` has `width` bits for each step.
DEVICE void list_open(sieve &memory, uint32_t open, uint32_t width) {
    if (!lanes_where(open != 0))
        return;
    const uint32_t own = __popc(open), end = warp_inclusive_sum(own),
                   shift = __ffs(static_cast<int>(width)) - 1;
    const uint32_t first = lane_index() == WARP - 1 ? atomicAdd(&memory.open_count, end) : 0;
    for (uint32_t to = from_lane(first, WARP - 1) + end - own; open; open &= open - 1) {
        const uint32_t bit = __ffs(static_cast<int>(open)) - 1;
        memory.open[to++] =
            static_cast<uint16_t>(((bit >> shift) * THREADS + threadIdx.x) * width + (bit & (width - 1)));
    }
}

// Sixteen bytes of scores. The two ends of a tensor are read value by value, to stay inside it.
template <typename Element> DEVICE uint4 load_vector(const nms_gpu_image &work, uint32_t first) {
    constexpr unsigned WIDTH = sizeof(uint4) / sizeof(Element), PER_WORD = WIDTH / 4;
    const auto *scores = in_global_memory(static_cast<const Element *>(work.image.scores.data));
    if (first < work.scan.span && work.scan.span - first >= WIDTH)
        return *reinterpret_cast<const uint4 *>(scores + first);
    uint32_t words[4] = {};
#pragma unroll
    for (unsigned k = 0; k < WIDTH; k++)
        if (first + k < work.scan.span)
            words[k / PER_WORD] |= static_cast<uint32_t>(scores[first + k]) << (k % PER_WORD * 16);
    return make_uint4(words[0], words[1], words[2], words[3]);
}

template <typename Element> DEVICE uint32_t sift_vectors(const nms_gpu_image &work, sieve &memory) {
    constexpr unsigned WIDTH = sizeof(uint4) / sizeof(Element);
    const bool brain = work.image.scores.dtype == KILN_BF16;
    uint4 vectors[STEPS];
#pragma unroll
    for (unsigned step = 0; step < STEPS; step++)
        vectors[step] = load_vector<Element>(work, position_of(work, (step * THREADS + threadIdx.x) * WIDTH));
    uint32_t open = 0;
#pragma unroll
    for (unsigned step = 0; step < STEPS; step++) {
        const uint32_t first = position_of(work, (step * THREADS + threadIdx.x) * WIDTH);
        const uint32_t words[4] = {vectors[step].x, vectors[step].y, vectors[step].z, vectors[step].w};
        memory.scores[step * THREADS + threadIdx.x] = vectors[step];
#pragma unroll
        for (unsigned k = 0; k < WIDTH; k++) {
            const auto narrow = static_cast<uint16_t>(words[k / 2] >> (k % 2 * 16));
            const float score = WIDTH == 4 ? float_of_bits(words[k % 4])
                                : brain    ? float_of_bf16(narrow)
                                           : float_of_f16(narrow);
            open |= static_cast<uint32_t>(is_open(work, first + k, score)) << (step * WIDTH + k);
        }
    }
    return open;
}

DEVICE uint32_t sift_strided(const nms_gpu_image &work, sieve &memory) {
    uint32_t open = 0;
#pragma unroll 1
    for (unsigned step = 0; step < STEPS; step++) {
        const uint32_t place = step * THREADS + threadIdx.x, position = position_of(work, place);
        if (position >= work.scan.span)
            break;
        const uint32_t line = position / work.scan.pitch, along = position - line * work.scan.pitch;
        const float score =
            nms_load_score(&work.image, work.scan.by_class ? along : line, work.scan.by_class ? line : along);
        reinterpret_cast<float *>(memory.scores)[place] = score;
        open |= static_cast<uint32_t>(is_open(work, position, score)) << step;
    }
    return open;
}

// The key of one score, or 0 if it is no candidate.
DEVICE uint64_t judge(const nms_gpu_image &work, nms_fault *fault, float score, uint32_t box,
                      uint32_t column) {
    uint32_t label = work.labels ? work.labels[box] : column;
    if (label == NMS_INVALID_LABEL) {
        atomicMin(&fault->label_at, box);
        return 0;
    }
    if (work.objectness)
        score *= work.objectness[box];
    float floor = work.floors && !work.best ? work.floors[label] : work.image.floor;
    if (!(score >= floor) || work.segment_capacity == 0)
        return 0;
    uint64_t key = nms_key(score, box * work.image.columns + column);
    if (!work.best)
        return key;
    // A stale look is only ever too low, and spares most scores the atomic.
    if (key > work.best[box])
        raise_key(&work.best[box], key);
    return 0;
}

DEVICE void store_candidate(const nms_heads &heads, const nms_gpu_image &work, uint32_t segment,
                            uint32_t place, uint64_t key) {
    in_global_memory(work.candidates)[size_t{segment} * work.segment_capacity + place] = key;
    const uint32_t group = nms_group_of(nms_key_element(key), work.groups);
    if (!notes_groups(heads, work) || group >= NMS_NOTED_GROUPS)
        return;
    // Late in a long list a look is cheaper than the atomic, which it nearly always spares.
    uint64_t *best = group_bests_of(heads, work, segment) + group;
    if (place < LONG_LIST || key > *best)
        raise_key(best, key);
}

template <unsigned COUNT>
DEVICE void append_to_only_segment(const nms_heads &heads, const nms_gpu_image &work,
                                   const uint64_t (&keys)[COUNT]) {
    append_keys(keys, work.counters + NMS_CANDIDATES,
                [&](uint32_t place, uint64_t key) { store_candidate(heads, work, 0, place, key); });
}

DEVICE void append_by_class(const nms_heads &heads, const nms_gpu_image &work,
                            const uint64_t (&keys)[JUDGED_AT_ONCE],
                            const uint32_t (&columns)[JUDGED_AT_ONCE]) {
    uint32_t places[JUDGED_AT_ONCE] = {};
#pragma unroll
    for (unsigned k = 0; k < JUDGED_AT_ONCE; k++)
        if (keys[k])
            places[k] = atomicAdd(counters_of(work, columns[k]) + NMS_CANDIDATES, 1U);
#pragma unroll
    for (unsigned k = 0; k < JUDGED_AT_ONCE; k++)
        if (keys[k])
            store_candidate(heads, work, columns[k], places[k], keys[k]);
}

DEVICE void judge_open(const nms_heads &heads, const nms_gpu_image &work, const sieve &memory,
                       nms_fault *fault) {
    const nms_scan scan = work.scan;
    const kiln_dtype dtype = scan.in_vectors ? work.image.scores.dtype : KILN_F32;
    for (uint32_t first = 0; first < memory.open_count; first += JUDGED_AT_ONCE * THREADS) {
        uint64_t keys[JUDGED_AT_ONCE] = {};
        uint32_t columns[JUDGED_AT_ONCE] = {};
#pragma unroll
        for (unsigned k = 0; k < JUDGED_AT_ONCE; k++) {
            if (first + k * THREADS + threadIdx.x >= memory.open_count)
                break;
            const uint32_t place = memory.open[first + k * THREADS + threadIdx.x];
            const uint32_t position = position_of(work, place), line = position / scan.pitch,
                           along = position - line * scan.pitch;
            columns[k] = scan.by_class ? line : along;
            if (along < scan.length)
                keys[k] = judge(work, fault, load_float(memory.scores, dtype, place),
                                scan.by_class ? along : line, columns[k]);
        }
        if (work.segments == 1)
            append_to_only_segment(heads, work, keys);
        else
            append_by_class(heads, work, keys, columns);
    }
}

// A lone image's scores are read while its boxes are still being staged.
static __global__ void __launch_bounds__(THREADS, 4)
    filter(nms_pass pass, const __grid_constant__ nms_gpu_image first_image) {
    __shared__ nms_gpu_image work;
    __shared__ sieve memory;
    if (pass.image_count > 1)
        await_earlier_kernels();
    if (threadIdx.x == 0)
        memory.open_count = 0;
    nms_gpu_image *staged = &pass.images[owner_of_block(pass.tables->first_filter_block, pass.image_count)];
    block_copy(&work, pass.image_count > 1 ? staged : &first_image);
    const uint32_t open = !work.scan.in_vectors                 ? sift_strided(work, memory)
                          : work.image.scores.dtype == KILN_F32 ? sift_vectors<uint32_t>(work, memory)
                                                                : sift_vectors<uint16_t>(work, memory);
    list_open(memory, open, work.scan.width);
    take_turn_in_chain();
    __syncthreads();
    judge_open(pass.heads, work, memory, &staged->fault);
}

static __global__ void __launch_bounds__(THREADS) collect_best(nms_pass pass) {
    take_turn_in_chain();
    const nms_gpu_image &work = pass.images[blockIdx.x];
    for (uint32_t first = blockIdx.y * THREADS; work.best && first < work.image.box_count;
         first += gridDim.y * THREADS) {
        const uint32_t box = first + threadIdx.x;
        const uint64_t best = box < work.image.box_count ? work.best[box] : 0;
        const bool passes =
            best && (!work.floors || nms_key_score(best) >= work.floors[place_of(work, best).label]);
        const uint64_t keys[1] = {passes ? best : 0};
        append_to_only_segment(pass.heads, work, keys);
    }
}

void nms_launch_filter(const nms_pass *pass, const nms_extent *extent, void *stream) {
    if (extent->filter_blocks > 0)
        launch_chained(filter, dim3(extent->filter_blocks), THREADS, stream, *pass, pass->posted[0]);
    if (extent->most_best > 0) {
        dim3 grid(pass->image_count, blocks_each(divide_up(extent->most_best, THREADS), pass->image_count));
        launch_chained(collect_best, grid, THREADS, stream, *pass);
    }
}
