// The gradients of the simple loss. Summed over the other factor's rows, the softmax terms are a GEMM.
#include "kernels/rnnt/cuda/gemm.cuh"

struct label_span {
    uint32_t first, end;
};

// The whole block calls it. `spans` is in shared memory, with an entry for each class of the tile.
DEVICE void find_spans(label_span *spans, const uint32_t *labels, uint32_t count, uint32_t first_class) {
    if (threadIdx.x < LOSS_GEMM_TILE)
        spans[threadIdx.x] = {LOSS_NONE, 0};
    __syncthreads();
    for (uint32_t position = threadIdx.x; position < count; position += LOSS_THREADS) {
        if (const uint32_t column = labels[position] - first_class; column < LOSS_GEMM_TILE) {
            atomicMin(&spans[column].first, position);
            atomicMax(&spans[column].end, position + 1);
        }
    }
    __syncthreads();
}

// The lattice as one factor sees it: row i of its own, and row k of the other.
struct lattice_view {
    factor own, other;
    const loss_pair *occupancies, *totals;
    const loss_normaliser *normalisers;
    const uint32_t *labels;
    uint64_t own_step, other_step;
    uint32_t label_count, blank;
    bool is_lm;

    __device__ __forceinline__ uint64_t node(uint32_t i, uint32_t k) const {
        return i * own_step + k * other_step;
    }

    __device__ __forceinline__ double weight(uint64_t at) const {
        return (occupancies[at].blank + occupancies[at].label) / normalisers[at].total;
    }

    // Returns the total occupancy of the arcs that emit this class, whose labels all lie in `span`.
    __device__ __forceinline__ double emitting_occupancy(uint32_t i, uint32_t class_index,
                                                         label_span span) const {
        if (class_index == blank)
            return totals[i].blank;
        if (is_lm)
            return i < label_count && labels[i] == class_index ? totals[i].label : 0.0;
        double total = 0;
        for (uint32_t k = span.first; k < span.end; k++)
            if (labels[k] == class_index)
                total += occupancies[node(i, k)].label;
        return total;
    }

    // The softmax terms of the nodes that underflowed, which the GEMM leaves out.
    __device__ __forceinline__ double direct_terms(uint32_t i, uint32_t class_index) const {
        double total = 0;
        for (uint32_t k = 0; k < other.rows; k++)
            if (const double shift = normalisers[node(i, k)].shift; shift != 0)
                total += weight(node(i, k)) *
                         exp(own.below_peak(i, class_index) + other.below_peak(k, class_index) - shift);
        return total;
    }
};

// The tiles of lm come first, since they take longer.
static __global__ void __launch_bounds__(LOSS_THREADS, 2) write_simple_gradients(loss_launch launched) {
    __shared__ label_span spans[LOSS_GEMM_TILE];
    __shared__ loss_work work;
    const loss_place place = find_place(launched, &work);
    if (is_refused(work, place))
        return;
    const loss_problem &problem = work.problem;
    const loss_item item = work.items[place.item];
    const uint64_t class_tiles = divide_up(problem.classes, LOSS_GEMM_TILE),
                   row_tile = place.part / class_tiles;
    const uint64_t lm_tiles = divide_up(problem.rows, LOSS_GEMM_TILE);
    const bool is_lm = row_tile < lm_tiles;
    const auto first_row = static_cast<uint32_t>((is_lm ? row_tile : row_tile - lm_tiles) * LOSS_GEMM_TILE);
    const auto first_class = static_cast<uint32_t>(place.part % class_tiles * LOSS_GEMM_TILE);
    const lattice_view view = {factor_of(work, place.item, item.lengths, is_lm),
                               factor_of(work, place.item, item.lengths, !is_lm),
                               frame_of(work, work.occupancies, place.item, 0),
                               row_of(work.occupancy_totals, place.item, problem.frames + work.u_count,
                                      is_lm ? problem.frames : 0, 1),
                               frame_of(work, work.normalisers, place.item, 0),
                               u_array_of(work, work.labels, place.item),
                               is_lm ? 1 : work.u_count,
                               is_lm ? work.u_count : 1,
                               item.lengths.labels,
                               problem.blank,
                               is_lm};
    find_spans(spans, view.labels, view.label_count, first_class);
    const double scale = loss_grad_scale(&problem, place.item);
    auto gradient = [&](uint32_t row, uint32_t class_index, double product) {
        if (row >= view.own.rows || !has_alignment(item))
            return row < view.own.rows ? filler_of(item) : 0.0;
        const double softmax = exp(view.own.below_peak(row, class_index)) * product +
                               (item.underflowed ? view.direct_terms(row, class_index) : 0.0);
        return scale *
               (softmax - view.emitting_occupancy(row, class_index, spans[class_index - first_class]));
    };
    gemm_tile(
        has_alignment(item) && first_row < view.own.rows ? view.other.rows : 0,
        [&](uint32_t i, uint32_t k) {
            const uint64_t at = view.node(first_row + i, k);
            return first_row + i < view.own.rows && view.normalisers[at].shift == 0 ? view.weight(at) : 0.0;
        },
        [&](uint32_t k, uint32_t j) {
            return first_class + j < work.problem.classes ? exp(view.other.below_peak(k, first_class + j))
                                                          : 0.0;
        },
        [&](uint32_t i, uint32_t j, double product) {
            const uint32_t row = first_row + i, class_index = first_class + j;
            const loss_values &grad = is_lm ? problem.lm_grad : problem.grad;
            if (row < (is_lm ? problem.rows : problem.frames) && class_index < problem.classes)
                store_double(grad.data, problem.dtype,
                             loss_row_offset(&grad, place.item, row, row) + class_index * grad.class_stride,
                             gradient(row, class_index, product));
        });
}

void simple_launch_gradients(const loss_launch *part) {
    pdl_launch(write_simple_gradients, part->blocks, LOSS_THREADS, part->stream, *part);
}
