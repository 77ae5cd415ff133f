// Reads the scores once, where they lie, and appends each candidate's key to the list of its segment.
#include "kernels/nms/cuda/candidate.cuh"

constexpr unsigned THREADS = NMS_FILTER_THREADS;

// Every lane of the warp calls this; `present` has a bit for each of its keys.
template <unsigned WIDTH>
DEVICE void append_to_only_segment(const nms_gpu_image &work, const uint64_t (&keys)[WIDTH],
                                   unsigned present) {
    if (!lanes_where(present != 0))
        return;
    unsigned mine = __popc(present), end = warp_inclusive_sum(mine), first = 0;
    if (lane_index() == WARP - 1)
        first = atomicAdd(work.candidate_counts, end);
    uint64_t *to = work.candidates + from_lane(first, WARP - 1) + (end - mine);
#pragma unroll
    for (unsigned k = 0; k < WIDTH; k++)
        if (present >> k & 1)
            *to++ = keys[k];
}

template <unsigned WIDTH>
DEVICE void append_by_class(const nms_gpu_image &work, const uint64_t (&keys)[WIDTH],
                            const uint32_t (&columns)[WIDTH], unsigned present) {
    uint32_t places[WIDTH] = {};
#pragma unroll
    for (unsigned k = 0; k < WIDTH; k++)
        if (present >> k & 1)
            places[k] = atomicAdd(&work.candidate_counts[size_t{columns[k]} * NMS_COUNTER_STRIDE], 1U);
#pragma unroll
    for (unsigned k = 0; k < WIDTH; k++)
        if (present >> k & 1)
            work.candidates[size_t{columns[k]} * work.segment_capacity + places[k]] = keys[k];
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
        atomicMax(reinterpret_cast<unsigned long long *>(&work.best[box]),
                  static_cast<unsigned long long>(key));
    return 0;
}

// Takes WIDTH scores from position `first` on, which wraps below 0 at a skewed start.
template <unsigned WIDTH>
DEVICE void judge_all(const nms_gpu_image &work, nms_fault *fault, const float (&scores)[WIDTH],
                      uint32_t first) {
    const nms_scan &scan = work.scan;
    const bool floor_decides = !work.objectness && !work.labels;
    unsigned open = 0;
#pragma unroll
    for (unsigned k = 0; k < WIDTH; k++)
        open |=
            static_cast<unsigned>(first + k < scan.span && (!floor_decides || scores[k] >= work.image.floor))
            << k;

    uint64_t keys[WIDTH] = {};
    uint32_t columns[WIDTH] = {};
    unsigned present = 0;
    if (open) {
        uint32_t start = first < scan.span ? first : 0, line = start / scan.pitch,
                 step = start - line * scan.pitch;
#pragma unroll
        for (unsigned k = 0; k < WIDTH; k++) {
            if ((open >> k & 1) && step < scan.length) {
                columns[k] = scan.by_class ? line : step;
                keys[k] = judge(work, fault, scores[k], scan.by_class ? step : line, columns[k]);
                present |= static_cast<unsigned>(keys[k] != 0) << k;
            }
            if (first + k < scan.span && ++step == scan.pitch) {
                step = 0;
                line++;
            }
        }
    }
    if (work.segments == 1)
        append_to_only_segment(work, keys, present);
    else if (present)
        append_by_class(work, keys, columns, present);
}

DEVICE uint32_t first_position(const nms_gpu_image &work, unsigned step) {
    uint32_t block = blockIdx.x - work.first_filter_block;
    return ((block * NMS_FILTER_STEPS + step) * THREADS + threadIdx.x) * work.scan.width - work.scan.skew;
}

// Sixteen bytes of scores. The two ends of a tensor are read value by value, to stay inside it.
template <typename Element> DEVICE uint4 load_vector(const nms_gpu_image &work, uint32_t first) {
    constexpr unsigned WIDTH = sizeof(uint4) / sizeof(Element), PER_WORD = WIDTH / 4;
    const auto *scores = static_cast<const Element *>(work.image.scores.data);
    if (first < work.scan.span && work.scan.span - first >= WIDTH)
        return *reinterpret_cast<const uint4 *>(scores + first);
    uint32_t words[4] = {};
#pragma unroll
    for (unsigned k = 0; k < WIDTH; k++)
        if (first + k < work.scan.span)
            words[k / PER_WORD] |= static_cast<uint32_t>(scores[first + k]) << (k % PER_WORD * 16);
    return make_uint4(words[0], words[1], words[2], words[3]);
}

template <typename Element> DEVICE void scan_vectors(const nms_gpu_image &work, nms_fault *fault) {
    constexpr unsigned WIDTH = sizeof(uint4) / sizeof(Element);
    const bool brain = work.image.scores.dtype == KILN_BF16;
    uint4 ahead[2] = {load_vector<Element>(work, first_position(work, 0)),
                      load_vector<Element>(work, first_position(work, 1))};
#pragma unroll 1
    for (unsigned step = 0; step < NMS_FILTER_STEPS; step++) {
        const uint32_t words[4] = {ahead[0].x, ahead[0].y, ahead[0].z, ahead[0].w};
        ahead[0] = ahead[1];
        if (step + 2 < NMS_FILTER_STEPS)
            ahead[1] = load_vector<Element>(work, first_position(work, step + 2));
        float scores[WIDTH];
#pragma unroll
        for (unsigned k = 0; k < WIDTH; k++) {
            if constexpr (WIDTH == 4) {
                scores[k] = float_of_bits(words[k]);
            } else {
                auto narrow = static_cast<uint16_t>(words[k / 2] >> (k % 2 * 16));
                scores[k] = brain ? float_of_bf16(narrow) : float_of_f16(narrow);
            }
        }
        judge_all(work, fault, scores, first_position(work, step));
    }
}

DEVICE void scan_strided(const nms_gpu_image &work, nms_fault *fault) {
#pragma unroll 1
    for (unsigned step = 0; step < NMS_FILTER_STEPS; step++) {
        uint32_t position = first_position(work, step);
        uint32_t line = position / work.scan.pitch, along = position - line * work.scan.pitch;
        float score[1] = {};
        if (position < work.scan.span)
            score[0] = work.scan.by_class ? nms_load_score(&work.image, along, line)
                                          : nms_load_score(&work.image, line, along);
        judge_all(work, fault, score, position);
    }
}

static __global__ void __launch_bounds__(THREADS) filter(nms_pass pass) {
    __shared__ nms_gpu_image work;
    nms_gpu_image *original = &pass.images[owner_of_block(pass.tables->first_filter_block, pass.image_count)];
    block_copy(&work, original);
    if (!work.scan.in_vectors)
        scan_strided(work, &original->fault);
    else if (work.image.scores.dtype == KILN_F32)
        scan_vectors<uint32_t>(work, &original->fault);
    else
        scan_vectors<uint16_t>(work, &original->fault);
}

static __global__ void __launch_bounds__(THREADS) collect_best(nms_pass pass) {
    const nms_gpu_image &work = pass.images[blockIdx.x];
    for (uint32_t first = blockIdx.y * THREADS; work.best && first < work.image.box_count;
         first += gridDim.y * THREADS) {
        uint32_t box = first + threadIdx.x;
        uint64_t best[1] = {box < work.image.box_count ? work.best[box] : 0};
        bool passes =
            best[0] && (!work.floors || nms_key_score(best[0]) >= work.floors[place_of(work, best[0]).label]);
        append_to_only_segment(work, best, passes);
    }
}

void nms_launch_filter(const nms_pass *pass, const nms_extent *extent, void *stream) {
    if (extent->filter_blocks > 0)
        launch(filter, dim3(extent->filter_blocks), THREADS, stream, *pass);
    if (extent->most_best > 0) {
        dim3 grid(pass->image_count, blocks_each(divide_up(extent->most_best, THREADS), pass->image_count));
        launch(collect_best, grid, THREADS, stream, *pass);
    }
}
