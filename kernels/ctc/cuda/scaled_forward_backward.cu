// A fast path for a CTC item with few labels. One block runs both scaled recursions, and then finds the
// occupancies. An item whose result may be inaccurate is left to the recursions in logarithms. The benchmark
// row `sweep-ctc-vocabulary-f32` gains from it.
#include "kernels/ctc/cuda/gradient.cuh"
#include "kernels/ctc/cuda/scaled_recursion.cuh"

constexpr unsigned OCCUPANCIES_PER_THREAD = 6; // at most, of a frame's occupancies

constexpr uint8_t NO_POSITION = UINT8_MAX;

// The probabilities of some frames. A recursion takes STEPS_PER_SCALING steps at a time, so it may read
// unused rows after its last.
struct probability_window {
    static constexpr uint32_t ROOM = 2800;
    double values[ROOM];
};

struct scaled_memory {
    union {
        probability_window windows[2];
        double label_shares[MAX_THREADS * OCCUPANCIES_PER_THREAD];
    };
    uint32_t column_of[LOSS_SCALED_MAX_U_COUNT], class_of[LOSS_SCALED_MAX_U_COUNT];
    uint8_t first_of[LOSS_SCALED_MAX_U_COUNT],
        next_of[LOSS_SCALED_MAX_U_COUNT]; // the positions of a column's label
    int32_t exponent;
    double last_total;
};

DEVICE void fill_windows(scaled_memory &memory, const loss_work &work, uint32_t item, uint32_t frames,
                         uint32_t first, uint32_t steps) {
    constexpr unsigned AT_ONCE = 6;
    const uint32_t width = work.columns, count = steps * width, unused = (whole_runs(steps) - steps) * width;
    const double *forward = row_of(work.probabilities, item, work.problem.frames, first, width);
    const double *backward =
        row_of(work.probabilities, item, work.problem.frames, frames - first - steps, width);
    for (uint32_t start = threadIdx.x; start < count; start += AT_ONCE * blockDim.x) {
        double values[AT_ONCE][2];
#pragma unroll
        for (unsigned k = 0; k < AT_ONCE; k++) {
            const uint32_t index = LESSER(start + k * blockDim.x, count - 1);
            values[k][LOSS_FORWARD] = forward[index];
            values[k][LOSS_BACKWARD] = backward[index];
        }
#pragma unroll
        for (unsigned k = 0; k < AT_ONCE; k++) {
            if (const uint32_t index = start + k * blockDim.x; index < count) {
                memory.windows[LOSS_FORWARD].values[index] = values[k][LOSS_FORWARD];
                memory.windows[LOSS_BACKWARD].values[unused + index] = values[k][LOSS_BACKWARD];
            }
        }
    }
}

// Lists each column's label positions. The warps that run no recursion call this.
DEVICE void link_equal_labels(scaled_memory &memory, uint32_t labels) {
    for (uint32_t position = threadIdx.x - 2 * WARP; position < labels; position += blockDim.x - 2 * WARP) {
        const uint32_t column = memory.column_of[position];
        uint32_t first = position, next = NO_POSITION;
        for (uint32_t other = labels; other-- > 0;) {
            if (memory.column_of[other] == column)
                (other > position ? next : first) = other;
        }
        memory.next_of[position] = static_cast<uint8_t>(next);
        if (first == position)
            memory.first_of[column] = static_cast<uint8_t>(position);
    }
}

// The states are stored as in alpha_beta.cu, from `stored` on.
template <bool BACKWARD, unsigned SPAN>
DEVICE void run_window(scaled_recursion<SPAN> &recursion, const probability_window &window,
                       const loss_work &work, uint32_t labels, uint32_t steps, loss_pair *&stored) {
    const uint32_t width = work.columns;
    const int32_t stored_step = (BACKWARD ? -1 : 1) * static_cast<int32_t>(work.u_count);
    recursion.template run<BACKWARD>(window.values + (BACKWARD ? (whole_runs(steps) - 1) * width : 0), width,
                                     steps, [&](uint32_t step, const loss_pair(&states)[SPAN]) {
#pragma unroll
                                         for (int k = 0; k < static_cast<int>(SPAN); k++)
                                             if (step < steps && recursion.first_u + k <= labels)
                                                 in_global_memory(stored)[BACKWARD ? -k : k] = states[k];
                                         stored += stored_step;
                                     });
}

template <unsigned SPAN>
DEVICE void run_alpha_beta(scaled_memory &memory, const loss_work &work, uint32_t item,
                           loss_lengths lengths) {
    const uint32_t max_steps =
        probability_window::ROOM / work.columns / STEPS_PER_SCALING * STEPS_PER_SCALING;
    const uint32_t role = common_warp_index();
    const bool backward = role == LOSS_BACKWARD;
    scaled_recursion<SPAN> recursion(lengths.labels, memory.column_of, backward);
    const uint32_t u = LESSER(recursion.first_u, lengths.labels);
    loss_pair *stored = frame_of(work, work.states[backward], item, backward ? lengths.frames - 1 : 0) +
                        (backward ? lengths.labels - u : u);
    for (uint32_t first = 0; first < lengths.frames; first += max_steps) {
        const uint32_t steps = LESSER(lengths.frames - first, max_steps);
        fill_windows(memory, work, item, lengths.frames, first, steps);
        __syncthreads();
        if (role == LOSS_FORWARD)
            run_window<false>(recursion, memory.windows[LOSS_FORWARD], work, lengths.labels, steps, stored);
        else if (role == LOSS_BACKWARD)
            run_window<true>(recursion, memory.windows[LOSS_BACKWARD], work, lengths.labels, steps, stored);
        else if (first == 0)
            link_equal_labels(memory, lengths.labels);
        __syncthreads();
    }
    if (threadIdx.x == 0)
        memory.exponent = recursion.exponent;
}

// `group` lanes share a frame. Stores each label's share, and returns the labels' and the blanks' totals.
DEVICE loss_pair find_shares(const loss_work &work, uint32_t item, uint32_t labels, uint32_t frame,
                             uint32_t group, double *shares) {
    const loss_pair *forward = frame_of(work, work.states[LOSS_FORWARD], item, frame);
    const loss_pair *backward = frame_of(work, work.states[LOSS_BACKWARD], item, frame);
    loss_pair products[OCCUPANCIES_PER_THREAD], totals = {0, 0};
#pragma unroll
    for (unsigned k = 0; k < OCCUPANCIES_PER_THREAD; k++) {
        const uint32_t u = threadIdx.x % group + k * group;
        const loss_pair before = forward[LESSER(u, labels)];
        products[k] = {before.blank * backward[LESSER(u, labels)].blank,
                       before.label * backward[LESSER(u + 1, labels)].label};
    }
#pragma unroll
    for (unsigned k = 0; k < OCCUPANCIES_PER_THREAD; k++) {
        const uint32_t u = threadIdx.x % group + k * group;
        totals.blank += u <= labels ? products[k].blank : 0.0;
        if (u < labels)
            totals.label += shares[u] = products[k].label;
    }
    for (int distance = 1; distance < static_cast<int>(group); distance *= 2) {
        totals.blank += __shfl_xor_sync(ALL_LANES, totals.blank, distance);
        totals.label += __shfl_xor_sync(ALL_LANES, totals.label, distance);
    }
    return totals;
}

// Returns false if one of this thread's frames may be inaccurate.
DEVICE bool subtract_occupancies(scaled_memory &memory, const loss_work &work, uint32_t index,
                                 const loss_item &item) {
    const uint32_t frames = item.lengths.frames, labels = item.lengths.labels;
    const auto group = static_cast<uint32_t>(power_of_two_at_least(labels / OCCUPANCIES_PER_THREAD + 1));
    double *shares = memory.label_shares + size_t{threadIdx.x / group} * group * OCCUPANCIES_PER_THREAD;
    const ctc_gradient gradient(work, index);
    bool is_accurate = true;
    for (uint32_t first = warp_index() * (WARP / group); first < frames; first += blockDim.x / group) {
        const uint32_t own = first + lane_index() / group, frame = LESSER(own, frames - 1);
        const double *probabilities =
            row_of(work.probabilities, index, work.problem.frames, frame, work.columns);
        __syncwarp();
        const loss_pair totals = find_shares(work, index, labels, frame, group, shares);
        __syncwarp();
        const double total = totals.blank + totals.label, unit = 1.0 / total;
        is_accurate &= total > two_to_the(MIN_ACCURATE_EXPONENT);
        if (own == frames - 1 && threadIdx.x % group == 0)
            memory.last_total = total;
#pragma unroll 1
        for (uint32_t column = threadIdx.x % group; own < frames && column < item.columns; column += group) {
            const double probability = probabilities[column];
            double share = column == 0 ? totals.blank : 0.0;
            for (uint32_t position = memory.first_of[column]; position != NO_POSITION;
                 position = memory.next_of[position])
                share += shares[position];
            if (share * unit >= MIN_OCCUPANCY)
                gradient.store(frame, memory.class_of[column], probability, share * unit);
        }
    }
    return is_accurate;
}

// Returns false if the item is left to the fallback.
DEVICE bool try_item(const loss_work &work, uint32_t index, loss_item &item) {
    __shared__ scaled_memory memory;
    const loss_lengths lengths = item.lengths;
    if (item.infeasible || item.nonfinite || lengths.frames == 0)
        return false;
    if (threadIdx.x < lengths.labels)
        memory.column_of[threadIdx.x] = u_array_of(work, work.column_of, index)[threadIdx.x];
    if (threadIdx.x < item.columns)
        memory.class_of[threadIdx.x] = row_of(work.class_of, index, 1, 0, work.columns)[threadIdx.x];
    if (threadIdx.x == 0)
        memory.first_of[0] = NO_POSITION;
    __syncthreads();
    with_span_for(lengths.labels,
                  [&](auto span) { run_alpha_beta<decltype(span)::value>(memory, work, index, lengths); });
    if (__syncthreads_or(!subtract_occupancies(memory, work, index, item)))
        return false;
    // The last frame's total carries alpha's whole scale factor, and beta's initial one.
    item.log_likelihood = log_of_scaled(memory.last_total, memory.exponent + SCALE_EXPONENT);
    return fabs(item.log_likelihood) >= MIN_ACCURATE_LOSS;
}

static __global__ void __launch_bounds__(MAX_THREADS) scaled_forward_backward(loss_launch launched) {
    __shared__ loss_work work;
    const loss_place place = find_place(launched, &work);
    if (is_refused(work, place))
        return;
    loss_item item = work.items[place.item];
    const bool done = try_item(work, place.item, item);
    if (done)
        write_loss(work, place, item);
    if (threadIdx.x == 0)
        *(done ? &work.items[place.item].done : launched.needs_fallback) = true;
}

void ctc_launch_scaled_forward_backward(const loss_launch *part) {
    pdl_launch(scaled_forward_backward, part->blocks,
               part->blocks < ITEMS_THAT_FILL_THE_GPU ? MAX_THREADS : FEW_THREADS, part->stream, *part);
}
