// Takes a small CTC item from its logits to its gradient in one block's shared memory. Nothing is written
// until the result is sure, so the other stages can still take the item from its start.
//
// Only the labels' states are kept. A frame's occupancies add up to 1, which gives the blank's.
#include "kernels/common/cuda/dynamic_shared.cuh"
#include "kernels/ctc/cuda/small_table.cuh"

// Past this the launches count for little, and rounding could reach LEAST_BLANK_OCCUPANCY.
constexpr uint32_t MAX_FRAMES = 1024;

// Less than this may be all rounding, as it is a difference from 1.
constexpr double LEAST_BLANK_OCCUPANCY = 0x1p-40;

constexpr unsigned LABELS_AT_ONCE = 8;

// The labels in the order of their columns, so that equal ones lie together. They are filled up to whole
// LABELS_AT_ONCE with the lane past the last label, whose state is PRODUCT_FLOOR, and whose share is
// therefore far under LEAST_OCCUPANCY.
struct alignas(16) sorted_label {
    uint32_t forward_lane, backward_lane, column;
    uint32_t is_repeat; // of the column before
};

struct small_memory {
    loss_work work;
    loss_lengths lengths; // no frames, for an item that is not to be tried
    uint32_t column_of[LOSS_SHORTCUT_LANES];
    sorted_label sorted[LOSS_SHORTCUT_LANES];
    int32_t exponents[2][MAX_FRAMES / STEPS_PER_SCALING + 1]; // by direction and run
    double likelihood;
    int32_t likelihood_exponent;
    double grad_scale;
};
static_assert(sizeof(small_memory) <= STATIC_SHARED_BYTES);

// The labels' states of one direction, by its own steps and lanes. Its width is odd, as the table's is.
struct small_lattice {
    double *values;
    uint32_t width;

    PORTABLE uint32_t values_for(const loss_work &work) {
        return whole_runs(work.problem.frames + 1) * (work.lanes | 1);
    }

    __device__ __forceinline__ small_lattice(const loss_work &work, uint32_t direction)
        : values(dynamic_shared_memory() + small_table::values_for(work.problem) +
                 static_cast<size_t>(direction * values_for(work))),
          width(work.lanes | 1) {
    }

    __device__ __forceinline__ double *row(uint32_t step) const {
        return values + static_cast<size_t>(step * width);
    }
};

static size_t shared_bytes_for(const loss_work &work) {
    return sizeof(double) * (small_table::values_for(work.problem) + 2 * small_lattice::values_for(work));
}

DEVICE loss_lengths lengths_to_try(const loss_work &work, uint32_t item) {
    if (!work.runs_ahead)
        return work.items[item].hopeless ? loss_lengths{0, 0} : work.items[item].lengths;
    const loss_fault fault = loss_check_lengths(&work.problem, item);
    return fault.kind == LOSS_SOUND && fault.lengths.labels <= fault.lengths.frames ? fault.lengths
                                                                                    : loss_lengths{0, 0};
}

// The whole block calls it. All its reads start together, so as to wait only once. False if this thread has
// found that the item cannot be done here.
template <typename Element>
DEVICE bool take_input(small_memory &memory, const small_table &table, uint32_t item) {
    const loss_work &work = memory.work;
    const uint32_t position = blockDim.x - 1 - threadIdx.x; // the last threads have the fewest logits
    int64_t label = 0;
    if (position < work.lanes - 1)
        label = work.runs_ahead ? loss_list_read(&work.problem.labels, item, position)
                                : lanes_of(work, work.labels, item)[position];
    if (position == 0)
        memory.lengths = lengths_to_try(work, item);
    const uint32_t first_unsound = read_logits<Element>(table, work.problem, item);
    __syncthreads();
    const loss_lengths lengths = memory.lengths;
    fill_margins(table, lengths.frames);
    if (position < lengths.labels)
        memory.column_of[position] = table.column_of(static_cast<uint32_t>(label));
    return lengths.frames > 0 && first_unsound >= lengths.frames &&
           (position >= lengths.labels || loss_is_label(&work.problem, label));
}

DEVICE void sort_labels(small_memory &memory, uint32_t thread, uint32_t threads) {
    const uint32_t labels = memory.lengths.labels;
    for (uint32_t position = thread; position < labels; position += threads) {
        const uint32_t column = memory.column_of[position];
        uint32_t lower = 0, equal_before = 0;
        for (uint32_t other = 0; other < labels; other++) {
            lower += memory.column_of[other] < column;
            equal_before += memory.column_of[other] == column && other < position;
        }
        const uint32_t rank = lower + equal_before;
        memory.sorted[rank] = {position, labels - 1 - position, column, equal_before > 0};
        for (uint32_t spare = labels; rank == labels - 1 && spare % LABELS_AT_ONCE != 0; spare++)
            memory.sorted[spare] = {labels, labels, column, true};
    }
}

// One bad entry in any item must leave all the logits as they are. `threads` share the work, and each finds
// whether its part is sound.
DEVICE bool check_all_lists(const loss_problem &problem, uint32_t thread, uint32_t threads) {
    const uint32_t group = GREATER(threads / problem.items, 1);
    bool is_sound = true;
    for (uint32_t slot = thread; slot < problem.items * group; slot += threads) {
        const loss_fault fault = loss_check_lengths(&problem, slot / group);
        if (fault.kind != LOSS_SOUND)
            return false;
        for (uint32_t position = slot % group; position < fault.lengths.labels; position += group)
            is_sound &= loss_is_label(&problem, loss_list_read(&problem.labels, fault.item, position));
    }
    return is_sound;
}

// By one warp. The forward sweep goes on into the margin, where the two ways to end meet in the last blank.
template <bool BACKWARD, unsigned LANES>
DEVICE void sweep_one_way(small_memory &memory, const small_table &table) {
    const uint32_t frames = memory.lengths.frames, labels = memory.lengths.labels;
    const small_lattice lattice(memory.work, BACKWARD);
    product_lanes<LANES> lanes(labels, memory.column_of, BACKWARD);
    double *stored = lattice.values + lanes.first_lane;
    lanes.template sweep<BACKWARD>(table.row(BACKWARD ? frames - 1 : 0), table.width, frames + !BACKWARD,
                                   [&](uint32_t step, const loss_pair(&states)[LANES]) {
#pragma unroll
                                       for (unsigned k = 0; k < LANES; k++)
                                           if (lanes.first_lane + k <= labels)
                                               stored[k] = states[k].label;
                                       stored += lattice.width;
                                       if (step % STEPS_PER_SCALING == 0 && lanes.first_lane == 0)
                                           memory.exponents[BACKWARD][step / STEPS_PER_SCALING] =
                                               lanes.exponent;
                                   });
#pragma unroll
    for (unsigned k = 0; k < LANES; k++) {
        if (!BACKWARD && lanes.first_lane + k == labels) {
            memory.likelihood = lanes.blank[k];
            memory.likelihood_exponent = lanes.exponent;
        }
    }
}

// The whole block calls it. Two warps sweep, and meanwhile the others see to the rest. False if this thread
// has found a bad entry in any item's lists.
DEVICE bool sweep_and_check_lists(small_memory &memory, const small_table &table, uint32_t item) {
    const uint32_t role = common_warp_index();
    if (role <= LOSS_BACKWARD) {
        with_lanes_for(memory.lengths.labels, [&](auto lanes) {
            if (role == LOSS_FORWARD)
                sweep_one_way<false, decltype(lanes)::value>(memory, table);
            else
                sweep_one_way<true, decltype(lanes)::value>(memory, table);
        });
        return true;
    }
    if (threadIdx.x == blockDim.x - 1)
        memory.grad_scale = loss_grad_scale(&memory.work.problem, item);
    const uint32_t thread = threadIdx.x - 2 * WARP, threads = blockDim.x - 2 * WARP;
    sort_labels(memory, thread, threads);
    return !memory.work.runs_ahead || check_all_lists(memory.work.problem, thread, threads);
}

// Turns a frame's probabilities into its gradient. False if that is not sure.
DEVICE bool subtract_occupancies(const small_memory &memory, const small_table &table, uint32_t frame) {
    const uint32_t labels = memory.lengths.labels, backward_step = memory.lengths.frames - 1 - frame;
    const int32_t own_exponent = exponent_of(memory.likelihood),
                  total_exponent = own_exponent - memory.likelihood_exponent +
                                   memory.exponents[LOSS_FORWARD][frame / STEPS_PER_SCALING] +
                                   memory.exponents[LOSS_BACKWARD][backward_step / STEPS_PER_SCALING];
    if (isnan(memory.likelihood) || total_exponent < LEAST_SURE_EXPONENT)
        return false;
    const double unit = two_to_the(-total_exponent) / (memory.likelihood * two_to_the(-own_exponent));
    const double *forward = small_lattice(memory.work, LOSS_FORWARD).row(frame),
                 *backward = small_lattice(memory.work, LOSS_BACKWARD).row(backward_step);
    double *row = table.row(frame), left_for_blank = 1;
    for (uint32_t column = 0; memory.work.problem.normalized && column < table.classes; column++)
        row[column] = 0;
    double entry = 0;
#pragma unroll 1
    for (uint32_t first = 0; first < labels; first += LABELS_AT_ONCE) {
        sorted_label own[LABELS_AT_ONCE];
        double shares[LABELS_AT_ONCE], probabilities[LABELS_AT_ONCE];
#pragma unroll
        for (unsigned k = 0; k < LABELS_AT_ONCE; k++) {
            own[k] = memory.sorted[first + k];
            shares[k] = forward[own[k].forward_lane] * backward[own[k].backward_lane] * unit;
            probabilities[k] = row[own[k].column];
        }
#pragma unroll
        for (unsigned k = 0; k < LABELS_AT_ONCE; k++) {
            left_for_blank -= shares[k];
            entry = (own[k].is_repeat ? entry : probabilities[k]) -
                    (shares[k] >= LEAST_OCCUPANCY ? shares[k] : 0.0);
            row[own[k].column] = entry;
        }
    }
    row[0] -= left_for_blank >= LEAST_BLANK_OCCUPANCY ? left_for_blank : 0.0;
    return !isnan(left_for_blank);
}

// False if the item is left open.
template <typename Element> DEVICE bool settle(small_memory &memory, uint32_t item) {
    const loss_problem &problem = memory.work.problem;
    const small_table table(problem, dynamic_shared_memory());
    const bool has_input = take_input<Element>(memory, table, item);
    if (__syncthreads_or(!has_input))
        return false;
    const bool lists_are_sound = sweep_and_check_lists(memory, table, item);
    if (__syncthreads_or(!lists_are_sound))
        return false;

    const uint32_t frames = memory.lengths.frames;
    bool is_sure = true;
    for (uint32_t frame = threadIdx.x; frame < frames; frame += blockDim.x)
        is_sure &= subtract_occupancies(memory, table, frame);
    const bool writes_loss = threadIdx.x == blockDim.x - 1;
    const double log_likelihood =
        writes_loss && is_sure ? log_of_scaled(memory.likelihood, memory.likelihood_exponent) : 0.0;
    if (__syncthreads_or(!is_sure || (writes_loss && fabs(log_likelihood) < LEAST_SURE_LOSS)))
        return false;
    if (writes_loss)
        loss_list_write_value(&problem.loss, item, 0, loss_of_likelihood(&problem, log_likelihood));
    if (problem.with_grad)
        write_gradient<Element>(table, problem, item, frames, memory.grad_scale);
    return true;
}

template <typename Element>
static __global__ void __launch_bounds__(MAX_THREADS, 1)
    take_small(loss_launch launched, const __grid_constant__ loss_work first) {
    __shared__ small_memory memory;
    loss_place place = {0, blockIdx.x, 0};
    if (first.runs_ahead) {
        pdl_wait();
        block_copy(&memory.work, &first);
    } else {
        place = find_place(launched, &memory.work);
    }
    if (is_refused(memory.work, place))
        return;
    const bool settled = settle<Element>(memory, place.item);
    if (threadIdx.x != 0)
        return;
    memory.work.items[place.item].settled = settled;
    if (!settled)
        *launched.has_open_items = true;
}

bool ctc_is_small(const loss_work *work) {
    const loss_problem &problem = work->problem;
    return problem.dtype != KILN_F64 && problem.classes <= small_table::MAX_CLASSES &&
           problem.frames <= MAX_FRAMES && work->lanes <= LOSS_SHORTCUT_LANES &&
           shared_bytes_for(*work) <= max_dynamic_shared_bytes();
}

void ctc_launch_small(const loss_launch *part) {
    size_t bytes = 0;
    for (const loss_work *work = part->posted; work < part->posted + part->work_count; work++)
        if (work->is_small)
            bytes = GREATER(bytes, shared_bytes_for(*work));
    const bool many_fit = bytes <= max_dynamic_shared_bytes() / 2 && part->blocks >= ITEMS_THAT_FILL_THE_GPU;
    cudaLaunchConfig_t config =
        launch_config(part->blocks, many_fit ? FEW_THREADS : MAX_THREADS, part->stream);
    config.dynamicSmemBytes = bytes;
    with_element(part->dtype, [&](auto element) {
        using Element = decltype(element);
        if constexpr (std::is_same_v<typename Element::real, float>) {
            allow_dynamic_shared_memory<take_small<Element>>();
            pdl_launch(take_small<Element>, config, *part, part->posted[0]);
        }
    });
}
