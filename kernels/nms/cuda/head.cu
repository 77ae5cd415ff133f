// Finds and sorts the heads; see head.cuh.
#include "kernels/nms/cuda/head.cuh"
#include "kernels/nms/cuda/sweep.cuh"

constexpr unsigned THREADS = 256;
constexpr unsigned TRIALS = 64;
constexpr unsigned SIFTED_PER_THREAD = 8;
constexpr unsigned RANKED_PER_WARP = 4, RANKED_PER_BLOCK = THREADS / WARP * RANKED_PER_WARP;
constexpr size_t COMPARED_AT_ONCE = 8;

// With 4/3 wanted keys to a group, 1 - exp(-4/3) of the groups hold one.
constexpr uint32_t GROUPS_ABOVE_PIVOT = NMS_NOTED_GROUPS * 736 / 1000;

// Tries some of the groups' best keys. Only the speed depends on how good the result is.
DEVICE uint64_t choose_pivot(const uint64_t *group_bests) {
    constexpr unsigned SHARE = NMS_NOTED_GROUPS / (THREADS / TRIALS);
    __shared__ uint64_t bests[NMS_NOTED_GROUPS];
    __shared__ uint32_t above[TRIALS], nearest;
    for (unsigned group = threadIdx.x; group < NMS_NOTED_GROUPS; group += THREADS)
        bests[group] = group_bests[group];
    if (threadIdx.x < TRIALS)
        above[threadIdx.x] = 0;
    if (threadIdx.x == 0)
        nearest = UINT32_MAX;
    __syncthreads();

    auto trial_key = [&](unsigned trial) { return bests[size_t{trial} * (NMS_NOTED_GROUPS / TRIALS)]; };
    const uint64_t own = trial_key(threadIdx.x % TRIALS);
    uint32_t found = 0;
#pragma unroll 8
    for (unsigned i = 0; i < SHARE; i++)
        found += bests[threadIdx.x / TRIALS * SHARE + i] >= own;
    atomicAdd(&above[threadIdx.x % TRIALS], found);
    __syncthreads();
    if (threadIdx.x < TRIALS) {
        const uint32_t all = above[threadIdx.x];
        const uint32_t miss = GREATER(all, GROUPS_ABOVE_PIVOT) - LESSER(all, GROUPS_ABOVE_PIVOT);
        atomicMin(&nearest, miss * TRIALS + threadIdx.x);
    }
    __syncthreads();
    return trial_key(nearest % TRIALS);
}

// The count goes on past the room there is, which shows that the shortlist is of no use.
template <bool F64_SCORES> static __global__ void __launch_bounds__(THREADS) shortlist(nms_pass pass) {
    constexpr uint32_t PER_BLOCK = THREADS * SIFTED_PER_THREAD;
    __shared__ nms_gpu_image work;
    const segment_place segment = find_segment(pass, &work);
    // Admitted early, the ranking blocks crowd on a few multiprocessors and take three times as long.
    pdl_wait();
    const uint32_t count = segment.counters[NMS_CANDIDATES];
    if (work.groups == 0 || count <= NMS_WAVE || blockIdx.y * PER_BLOCK >= count)
        return;
    const uint64_t pivot = choose_pivot(group_bests_of(pass.heads, work, segment.index));
    const key_greater<F64_SCORES> is_greater = {work.image.order};
    uint64_t *listed = pass.heads.shortlists + size_t{blockIdx.x} * pass.heads.size;
    for (uint32_t first = blockIdx.y * PER_BLOCK; first < count; first += gridDim.y * PER_BLOCK) {
        uint64_t keys[SIFTED_PER_THREAD];
#pragma unroll
        for (unsigned k = 0; k < SIFTED_PER_THREAD; k++) {
            const uint32_t index = first + k * THREADS + threadIdx.x;
            const uint64_t key = index < count ? segment.candidates[index] : 0;
            keys[k] = is_greater(pivot, key) ? 0 : key;
        }
        append_keys(keys, &segment.counters[NMS_SHORTLISTED], [&](uint32_t place, uint64_t key) {
            if (place < NMS_WAVE)
                listed[place] = key;
        });
    }
}

// A list that is not much longer than the head is taken whole, which rules a deferral out.
DEVICE uint32_t head_length(const nms_gpu_image &work, uint32_t listed, uint32_t count) {
    const bool takes_all = listed == count && count <= work.head_aim + work.head_aim / 2;
    return takes_all ? count : LESSER(listed, work.head_aim);
}

DEVICE nms_sweep sweep_of_head(const nms_heads &heads, const nms_gpu_image &work,
                               const segment_place &segment, uint32_t length, uint32_t count) {
    const size_t first = size_t{blockIdx.x} * heads.size;
    nms_sweep sweep = {};
    sweep.candidates = {heads.keys + first, nullptr, length, work.image.order};
    sweep.whole = {segment.image, segment.index, count};
    sweep.wave_size = NMS_WAVE;
    sweep.cap = work.segment_cap;
    sweep.class_cap = work.class_cap;
    sweep.overlap = work.image.overlap;
    sweep.corners = heads.corners + 4 * first;
    sweep.tags = heads.tags + 2 * first;
    sweep.notes = heads.notes + first;
    sweep.blockers = heads.blockers + first;
    return sweep;
}

// All at once, so that their trips to memory overlap. Zeros fill the rest of the wave. The keys of float32
// scores are halved: their last bit only marks a score of -0, and without it the sign of a difference
// compares two keys.
template <bool F64_SCORES> DEVICE void load_keys(uint64_t *keys, const uint64_t *list, uint32_t count) {
    uint64_t loaded[NMS_WAVE / THREADS];
#pragma unroll
    for (unsigned k = 0; k < NMS_WAVE / THREADS; k++)
        loaded[k] = k * THREADS + threadIdx.x < count ? list[k * THREADS + threadIdx.x] : 0;
#pragma unroll
    for (unsigned k = 0; k < NMS_WAVE / THREADS; k++)
        keys[k * THREADS + threadIdx.x] = F64_SCORES ? loaded[k] : loaded[k] >> 1;
    __syncthreads();
}

// Every lane calls this; lane k gets the number of keys greater than keys[first + k].
template <bool F64_SCORES>
DEVICE uint32_t count_better(const uint64_t *keys, uint32_t count, uint32_t first, const key_order order) {
    uint64_t own[RANKED_PER_WARP];
    uint32_t better[RANKED_PER_WARP] = {}, result = 0;
#pragma unroll
    for (unsigned k = 0; k < RANKED_PER_WARP; k++)
        own[k] = keys[LESSER(first + k, count - 1)];
#pragma unroll 1
    for (const uint64_t *others = keys + lane_index(); others < keys + count;
         others += COMPARED_AT_ONCE * WARP)
#pragma unroll
        for (size_t row = 0; row < COMPARED_AT_ONCE; row++)
#pragma unroll
            for (unsigned k = 0; k < RANKED_PER_WARP; k++)
                better[k] += F64_SCORES ? key_is_greater_f64(&order, others[row * WARP], own[k])
                                        : static_cast<uint32_t>((own[k] - others[row * WARP]) >> 63);
#pragma unroll
    for (unsigned k = 0; k < RANKED_PER_WARP; k++) {
        const uint32_t total = warp_sum(better[k]);
        result = lane_index() == k ? total : result;
    }
    return result;
}

template <bool PLAIN, bool F64_SCORES> static __global__ void __launch_bounds__(THREADS) rank(nms_pass pass) {
    __shared__ nms_gpu_image work;
    __shared__ uint64_t keys[NMS_WAVE];
    const segment_place segment = find_segment(pass, &work);
    pdl_wait_and_trigger();
    const uint32_t count = segment.counters[NMS_CANDIDATES], shortlisted = segment.counters[NMS_SHORTLISTED];
    const uint32_t listed = count <= NMS_WAVE ? count : shortlisted <= NMS_WAVE ? shortlisted : 0;
    const nms_sweep sweep = sweep_of_head(pass.heads, work, segment, head_length(work, listed, count), count);
    if (blockIdx.y == 0 && threadIdx.x == 0)
        pass.heads.sweeps[blockIdx.x] = sweep;
    if (blockIdx.y * RANKED_PER_BLOCK >= listed)
        return;

    const uint64_t *list =
        in_global_memory(count <= NMS_WAVE ? segment.candidates
                                           : pass.heads.shortlists + size_t{blockIdx.x} * pass.heads.size);
    load_keys<F64_SCORES>(keys, list, listed);
    for (uint32_t first = blockIdx.y * RANKED_PER_BLOCK + common_warp_index() * RANKED_PER_WARP;
         first < listed; first += gridDim.y * RANKED_PER_BLOCK) {
        const bool has_key = lane_index() < RANKED_PER_WARP && first + lane_index() < listed;
        const uint64_t key = has_key ? list[first + lane_index()] : 0;
        nms_box box = {};
        const bool is_sound = has_key && load_candidate<PLAIN>(work, key, box);
        const uint32_t place = count_better<F64_SCORES>(keys, listed, first, work.image.order);
        if (has_key && place < sweep.candidates.count) {
            sweep.candidates.keys[place] = key;
            store_in_wave(sweep, place, box, is_sound ? 0 : DROPPED);
        }
    }
}

void nms_launch_heads(const nms_pass *pass, const nms_extent *extent, void *stream) {
    const nms_heads &heads = pass->heads;
    if (extent->longest_to_shortlist > 0) {
        const uint64_t needed =
            divide_up(extent->longest_to_shortlist, uint64_t{THREADS} * SIFTED_PER_THREAD);
        pdl_launch(extent->f64_scores ? shortlist<true> : shortlist<false>,
                   dim3(heads.count, resident_blocks_each(needed, heads.count)), THREADS, stream, *pass);
    }
    const dim3 grid(heads.count, resident_blocks_each(heads.size / RANKED_PER_BLOCK, heads.count));
    pdl_launch(extent->f64_scores ? rank<false, true>
               : extent->plain    ? rank<true, false>
                                  : rank<false, false>,
               grid, THREADS, stream, *pass);
}
