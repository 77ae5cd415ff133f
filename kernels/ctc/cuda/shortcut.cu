// Finishes a narrow CTC item in one block: both sweeps in probabilities, and then the occupancies. An item
// for which that is not sure to be exact is left to the sweeps in logarithms.
#include "kernels/ctc/cuda/gradient.cuh"
#include "kernels/ctc/cuda/products.cuh"

constexpr unsigned LANES_PER_THREAD = 6; // at most, of a frame's occupancies

constexpr uint8_t NO_POSITION = UINT8_MAX;

// The probabilities of some frames. A direction takes whole runs of steps, so rows that hold nothing may
// follow its last.
struct product_window {
    static constexpr uint32_t ROOM = 2800;
    double values[ROOM];
};

struct shortcut_memory {
    union {
        product_window windows[2];
        double label_shares[MAX_THREADS * LANES_PER_THREAD];
    };
    uint32_t column_of[LOSS_SHORTCUT_LANES], class_of[LOSS_SHORTCUT_LANES];
    uint8_t first_of[LOSS_SHORTCUT_LANES], next_of[LOSS_SHORTCUT_LANES]; // the positions of a column's label
    int32_t exponent;
    double last_total;
};

DEVICE void fill_windows(shortcut_memory &memory, const loss_work &work, uint32_t item, uint32_t frames,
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

// By the warps that do not sweep.
DEVICE void link_equal_labels(shortcut_memory &memory, uint32_t labels) {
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

// The states are stored as in sweep.cu, from `stored` on.
template <bool BACKWARD, unsigned LANES>
DEVICE void sweep_window(product_lanes<LANES> &lanes, const product_window &window, const loss_work &work,
                         uint32_t labels, uint32_t steps, loss_pair *&stored) {
    const uint32_t width = work.columns;
    const int32_t stored_step = (BACKWARD ? -1 : 1) * static_cast<int32_t>(work.lanes);
    lanes.template sweep<BACKWARD>(window.values + (BACKWARD ? (whole_runs(steps) - 1) * width : 0), width,
                                   steps, [&](uint32_t step, const loss_pair(&states)[LANES]) {
#pragma unroll
                                       for (int k = 0; k < static_cast<int>(LANES); k++)
                                           if (step < steps && lanes.first_lane + k <= labels)
                                               in_global_memory(stored)[BACKWARD ? -k : k] = states[k];
                                       stored += stored_step;
                                   });
}

template <unsigned LANES>
DEVICE void sweep_both_ways(shortcut_memory &memory, const loss_work &work, uint32_t item,
                            loss_lengths lengths) {
    const uint32_t max_steps = product_window::ROOM / work.columns / STEPS_PER_SCALING * STEPS_PER_SCALING;
    const uint32_t role = common_warp_index();
    const bool backward = role == LOSS_BACKWARD;
    product_lanes<LANES> lanes(lengths.labels, memory.column_of, backward);
    const uint32_t lane = LESSER(lanes.first_lane, lengths.labels);
    loss_pair *stored = frame_of(work, work.states[backward], item, backward ? lengths.frames - 1 : 0) +
                        (backward ? lengths.labels - lane : lane);
    for (uint32_t first = 0; first < lengths.frames; first += max_steps) {
        const uint32_t steps = LESSER(lengths.frames - first, max_steps);
        fill_windows(memory, work, item, lengths.frames, first, steps);
        __syncthreads();
        if (role == LOSS_FORWARD)
            sweep_window<false>(lanes, memory.windows[LOSS_FORWARD], work, lengths.labels, steps, stored);
        else if (role == LOSS_BACKWARD)
            sweep_window<true>(lanes, memory.windows[LOSS_BACKWARD], work, lengths.labels, steps, stored);
        else if (first == 0)
            link_equal_labels(memory, lengths.labels);
        __syncthreads();
    }
    if (threadIdx.x == 0)
        memory.exponent = lanes.exponent;
}

// `group` lanes of a warp share a frame. Leaves each label's share in `shares`, and returns their sum and the
// blanks'.
DEVICE loss_pair find_shares(const loss_work &work, uint32_t item, uint32_t labels, uint32_t frame,
                             uint32_t group, double *shares) {
    const loss_pair *forward = frame_of(work, work.states[LOSS_FORWARD], item, frame);
    const loss_pair *backward = frame_of(work, work.states[LOSS_BACKWARD], item, frame);
    loss_pair lanes[LANES_PER_THREAD], totals = {0, 0};
#pragma unroll
    for (unsigned k = 0; k < LANES_PER_THREAD; k++) {
        const uint32_t lane = threadIdx.x % group + k * group;
        const loss_pair before = forward[LESSER(lane, labels)];
        lanes[k] = {before.blank * backward[LESSER(lane, labels)].blank,
                    before.label * backward[LESSER(lane + 1, labels)].label};
    }
#pragma unroll
    for (unsigned k = 0; k < LANES_PER_THREAD; k++) {
        const uint32_t lane = threadIdx.x % group + k * group;
        totals.blank += lane <= labels ? lanes[k].blank : 0.0;
        if (lane < labels)
            totals.label += shares[lane] = lanes[k].label;
    }
    for (int distance = 1; distance < static_cast<int>(group); distance *= 2) {
        totals.blank += __shfl_xor_sync(ALL_LANES, totals.blank, distance);
        totals.label += __shfl_xor_sync(ALL_LANES, totals.label, distance);
    }
    return totals;
}

// False if one of this thread's frames is not sure.
DEVICE bool subtract_occupancies(shortcut_memory &memory, const loss_work &work, uint32_t index,
                                 const loss_item &item) {
    const uint32_t frames = item.lengths.frames, labels = item.lengths.labels;
    const auto group = static_cast<uint32_t>(power_of_two_at_least(labels / LANES_PER_THREAD + 1));
    double *shares = memory.label_shares + size_t{threadIdx.x / group} * group * LANES_PER_THREAD;
    const ctc_gradient gradient(work, index);
    bool is_sure = true;
    for (uint32_t first = warp_index() * (WARP / group); first < frames; first += blockDim.x / group) {
        const uint32_t own = first + lane_index() / group, frame = LESSER(own, frames - 1);
        const double *probabilities =
            row_of(work.probabilities, index, work.problem.frames, frame, work.columns);
        __syncwarp();
        const loss_pair totals = find_shares(work, index, labels, frame, group, shares);
        __syncwarp();
        const double total = totals.blank + totals.label, unit = 1.0 / total;
        is_sure &= total > two_to_the(LEAST_SURE_EXPONENT);
        if (own == frames - 1 && threadIdx.x % group == 0)
            memory.last_total = total;
#pragma unroll 1
        for (uint32_t column = threadIdx.x % group; own < frames && column < item.columns; column += group) {
            const double probability = probabilities[column];
            double share = column == 0 ? totals.blank : 0.0;
            for (uint32_t position = memory.first_of[column]; position != NO_POSITION;
                 position = memory.next_of[position])
                share += shares[position];
            if (share * unit >= LEAST_OCCUPANCY)
                gradient.store(frame, memory.class_of[column], probability, share * unit);
        }
    }
    return is_sure;
}

// False if the item is left open.
DEVICE bool settle(const loss_work &work, uint32_t index, loss_item &item) {
    __shared__ shortcut_memory memory;
    const loss_lengths lengths = item.lengths;
    if (item.hopeless || item.poisoned || lengths.frames == 0)
        return false;
    if (threadIdx.x < lengths.labels)
        memory.column_of[threadIdx.x] = lanes_of(work, work.column_of, index)[threadIdx.x];
    if (threadIdx.x < item.columns)
        memory.class_of[threadIdx.x] = row_of(work.class_of, index, 1, 0, work.columns)[threadIdx.x];
    if (threadIdx.x == 0)
        memory.first_of[0] = NO_POSITION;
    __syncthreads();
    with_lanes_for(lengths.labels, [&](auto lanes) {
        sweep_both_ways<decltype(lanes)::value>(memory, work, index, lengths);
    });
    if (__syncthreads_or(!subtract_occupancies(memory, work, index, item)))
        return false;
    // The last frame's total carries the forward sweep's factor, and the backward sweep's first.
    item.log_likelihood = log_of_scaled(memory.last_total, memory.exponent + PRODUCT_SCALE);
    return fabs(item.log_likelihood) >= LEAST_SURE_LOSS;
}

static __global__ void __launch_bounds__(MAX_THREADS) take_shortcut(loss_launch launched) {
    __shared__ loss_work work;
    const loss_place place = find_place(launched, &work);
    if (is_refused(work, place))
        return;
    loss_item item = work.items[place.item];
    const bool settled = settle(work, place.item, item);
    if (settled)
        write_loss(work, place, item);
    if (threadIdx.x == 0)
        *(settled ? &work.items[place.item].settled : launched.has_open_items) = true;
}

void ctc_launch_shortcut(const loss_launch *part) {
    pdl_launch(take_shortcut, part->blocks,
               part->blocks < ITEMS_THAT_FILL_THE_GPU ? MAX_THREADS : FEW_THREADS, part->stream, *part);
}
