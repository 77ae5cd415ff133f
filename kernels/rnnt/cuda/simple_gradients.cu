// The gradients of the simple loss. Summed over the other side's rows, the softmax terms are a GEMM.
#include "kernels/rnnt/cuda/simple_sides.cuh"

// Finds where each class of the tile is first a label. The whole block calls it, and `firsts` is in shared
// memory.
DEVICE void find_first_labels(uint32_t *firsts, const uint32_t *labels, uint32_t count,
                              uint32_t first_class) {
    if (threadIdx.x < LOSS_GEMM_TILE)
        firsts[threadIdx.x] = LOSS_NONE;
    __syncthreads();
    for (uint32_t position = threadIdx.x; position < count; position += LOSS_THREADS)
        if (const uint32_t column = labels[position] - first_class; column < LOSS_GEMM_TILE)
            atomicMin(&firsts[column], position);
    __syncthreads();
}

// The nodes' weights as an operand of gemm_tile, whose depth runs over the other side's rows. That is along a
// frame for am.
template <typename Real> struct node_weights {
    const Real *data;
    uint32_t u_count, first_row, own_rows, other_rows;
    gemm_loads loads;

    __device__ __forceinline__ Real fetch(uint32_t i, uint32_t k) const {
        const uint32_t row = first_row + i, frame = loads.along_depth ? row : k,
                       u = loads.along_depth ? k : row;
        return row < own_rows && k < other_rows ? data[uint64_t{frame} * u_count + u] : Real{0};
    }

    __device__ __forceinline__ Real finish(Real weight, uint32_t /* i */, uint32_t /* k */) const {
        return weight;
    }
};

// The terms of one side's gradient that the products leave out, in float64.
struct gradient_rest {
    const loss_work &work;
    uint32_t item;
    loss_lengths lengths;
    bool is_lm;

    // The joint softmax at the row's direct nodes, whose blank and label are in their slopes.
    __device__ __forceinline__ double of_direct_nodes(uint32_t row, uint32_t class_index,
                                                      const simple_totals &totals) const {
        const simple_side am = side_of(work, item, lengths, false), lm = side_of(work, item, lengths, true);
        double total = 0;
        for (uint32_t other = totals.first_direct;
             other < totals.end_direct && class_index != work.problem.blank; other++) {
            const uint32_t frame = is_lm ? other : row, u = is_lm ? row : other;
            const simple_normaliser normaliser = frame_of(work, work.normalisers, item, frame)[u];
            if (normaliser.shift == 0 || class_index == label_of(work, item, lengths, u))
                continue;
            const loss_pair emitted =
                emissions_at(work.problem, frame_of(work, work.occupancies, item, frame), u);
            total +=
                (emitted.blank + emitted.label) / normaliser.total *
                exp(am.below_peak(frame, class_index) + lm.below_peak(u, class_index) - normaliser.shift);
        }
        return work.problem.smoothing.joint_scale * total;
    }

    // The row's arcs that emit this class, which is first a label at `first_u`.
    __device__ __forceinline__ double of_arcs(uint32_t row, uint32_t class_index, const simple_totals &totals,
                                              uint32_t first_u) const {
        const double joint = work.problem.smoothing.joint_scale,
                     own = smoothing_side_scale(&work.problem, is_lm);
        if (class_index == work.problem.blank)
            return joint * totals.slopes.blank - own * totals.emissions.blank;
        if (is_lm)
            return class_index == label_of(work, item, lengths, row)
                       ? joint * totals.slopes.label - own * totals.emissions.label
                       : 0.0;
        double total = 0;
        const simple_totals *by_u = work.totals + side_of(work, item, lengths, true).first_row;
        for (uint32_t u = first_u; u != LOSS_NONE; u = by_u[u].next_alike)
            total += joint * frame_of(work, work.slopes, item, row)[u].label -
                     own * frame_of(work, work.occupancies, item, row)[u].label;
        return total;
    }

    __device__ __forceinline__ double of_own_softmax(uint32_t row, uint32_t class_index,
                                                     const simple_totals &totals) const {
        const double own = smoothing_side_scale(&work.problem, is_lm);
        if (own == 0)
            return 0.0;
        const smoothing_row alone = smoothing_row_of(&work.problem, is_lm, item, row);
        return own * (totals.emissions.blank + totals.emissions.label) *
               exp(smoothing_log_probability(&alone, class_index));
    }
};

// Most entries of a gradient are a factor times a sum, with no float64 term. The others are listed, so that
// they fill whole warps.
template <typename Real> struct tile_notes {
    simple_row records[LOSS_GEMM_TILE];
    Real own_weights[LOSS_GEMM_TILE]; // times a factor of lm, this gives the term of lm's own softmax
    bool is_listed[LOSS_GEMM_TILE];   // the whole row is
    uint32_t first_labels[LOSS_GEMM_TILE];
    uint16_t listed[LOSS_GEMM_TILE * LOSS_GEMM_TILE];
    uint32_t listed_count;
};

// One block's tile of the gradient of am or of lm.
template <typename Real> struct gradient_tile {
    const loss_work &work;
    tile_notes<Real> &notes;
    uint32_t index;
    const loss_item &item;
    bool is_lm;
    simple_side own;
    uint32_t first_row, first_class;
    uint32_t open_rows; // of the side: those that have nodes on a path
    double scale;

    __device__ __forceinline__ void note_row(uint32_t i) const {
        const loss_problem &problem = work.problem;
        const uint32_t row = first_row + i;
        notes.is_listed[i] = is_lm && smoothing_has_unigram_grad(&problem);
        if (row >= open_rows)
            return;
        const simple_totals &totals = work.totals[own.first_row + row];
        const double own_scale = smoothing_side_scale(&problem, is_lm);
        notes.records[i] = own.records[row];
        notes.own_weights[i] = 0;
        notes.is_listed[i] |= totals.end_direct > 0 || (!is_lm && own_scale > 0);
        if (is_lm && own_scale > 0)
            notes.own_weights[i] = static_cast<Real>(
                own_scale * (totals.emissions.blank + totals.emissions.label) *
                exp(smoothing_normalized(own.records[row].peak,
                                         *smoothing_row_of(&problem, true, index, row).norm)));
    }

    __device__ __forceinline__ const loss_values &grad() const {
        return is_lm ? work.problem.lm_grad : work.problem.grad;
    }

    __device__ __forceinline__ int64_t offset(uint32_t row, uint32_t class_index) const {
        return loss_row_offset(&grad(), index, row, row) + class_index * grad().class_stride;
    }

    __device__ __forceinline__ double filler(uint32_t row) const {
        return row < own.rows ? filler_of(item) : 0.0;
    }

    // Writes this thread's entries that have no float64 term, and lists the others.
    __device__ __forceinline__ void write_or_list(gemm_memory<Real> &products) const {
        const loss_problem &problem = work.problem;
        const uint32_t j = visited_column(), class_index = first_class + j,
                       rows = is_lm ? problem.rows : problem.frames;
        if (class_index >= problem.classes)
            return;
        Real values[GEMM_VISITS];
#pragma unroll
        for (unsigned visit = 0; visit < GEMM_VISITS; visit++) {
            const uint32_t row = first_row + visited_row(visit);
            values[visit] = row < open_rows ? own.value<Real>(row, class_index) : Real{0};
        }
        const bool is_emitted =
            class_index == problem.blank || (!is_lm && notes.first_labels[j] != LOSS_NONE);
        void *data = in_global_memory(grad().data);
        const int64_t first = offset(0, class_index), row_stride = offset(1, class_index) - first;
#pragma unroll
        for (unsigned visit = 0; visit < GEMM_VISITS; visit++) {
            const uint32_t i = visited_row(visit), row = first_row + i;
            if (row >= rows)
                break;
            const bool is_open = row < open_rows;
            if (notes.is_listed[i] || (is_open && (is_emitted || class_index == notes.records[i].label))) {
                notes.listed[atomicAdd(&notes.listed_count, 1U)] =
                    static_cast<uint16_t>(i * LOSS_GEMM_TILE + j);
                continue;
            }
            const Real value = is_open ? static_cast<Real>(scale) *
                                             (own.factor(values[visit], notes.records[i], class_index) *
                                              (products.at(i, j) + notes.own_weights[i]))
                                       : static_cast<Real>(filler(row));
            store_double(data, own.dtype, first + row * row_stride, value);
        }
    }

    __device__ __forceinline__ void write_listed(gemm_memory<Real> &products, uint32_t i, uint32_t j) const {
        const uint32_t row = first_row + i, class_index = first_class + j;
        double value = filler(row);
        if (row < open_rows) {
            const simple_totals &totals = work.totals[own.first_row + row];
            const Real softmax =
                own.factor(own.value<Real>(row, class_index), notes.records[i], class_index) *
                products.at(i, j);
            const gradient_rest rest = {work, index, item.lengths, is_lm};
            value = scale * (static_cast<double>(softmax) + rest.of_direct_nodes(row, class_index, totals) +
                             (rest.of_arcs(row, class_index, totals, notes.first_labels[j]) +
                              rest.of_own_softmax(row, class_index, totals)));
        }
        if (is_lm && smoothing_has_unigram_grad(&work.problem))
            value += smoothing_unigram_gradient(&work.problem, index, row, class_index);
        store_double(grad().data, own.dtype, offset(row, class_index), value);
    }
};

// The tiles of lm come first, since they take longer. Most products are short, so a third block on a
// multiprocessor hides more waiting than its fewer registers cost.
template <typename Real>
static __global__ void __launch_bounds__(LOSS_THREADS, sizeof(Real) == sizeof(float) ? 3 : 1)
    write_simple_gradients(loss_launch launched) {
    __shared__ tile_notes<Real> notes;
    __shared__ loss_work work;
    __shared__ loss_item item;
    const loss_place place = find_place(launched, &work);
    if (is_refused(work, place))
        return;
    block_copy(&item, &work.items[place.item]);
    const loss_problem &problem = work.problem;
    const uint64_t class_tiles = divide_up(problem.classes, LOSS_GEMM_TILE),
                   row_tile = place.part / class_tiles;
    const uint64_t lm_tiles = divide_up(problem.rows, LOSS_GEMM_TILE);
    const bool is_lm = row_tile < lm_tiles;
    const auto first_row = static_cast<uint32_t>((is_lm ? row_tile : row_tile - lm_tiles) * LOSS_GEMM_TILE);
    const auto first_class = static_cast<uint32_t>(place.part % class_tiles * LOSS_GEMM_TILE);
    const simple_side own = side_of(work, place.item, item.lengths, is_lm),
                      other = side_of(work, place.item, item.lengths, !is_lm);
    const uint32_t open_rows = has_alignment(item) ? own.rows : 0;
    const gradient_tile<Real> tile = {
        work, notes,     place.item,  item,      is_lm,
        own,  first_row, first_class, open_rows, loss_grad_scale(&problem, place.item)};
    if (threadIdx.x < LOSS_GEMM_TILE)
        tile.note_row(threadIdx.x);
    if (threadIdx.x == 0)
        notes.listed_count = 0;
    find_first_labels(notes.first_labels, u_array_of(work, work.labels, place.item), item.lengths.labels,
                      first_class);
    const node_weights<Real> weights = {
        frame_of(work, static_cast<const Real *>(work.weights), place.item, 0),
        work.u_count,
        first_row,
        own.rows,
        other.rows,
        {!is_lm}};
    gemm_memory<Real> &products =
        gemm_tile<Real>(open_rows - first_row, first_row < open_rows ? other.rows : 0, weights,
                        side_factors<Real, false>{other, first_class, problem.classes});
    tile.write_or_list(products);
    __syncthreads();
    for (uint32_t entry = threadIdx.x; entry < notes.listed_count; entry += LOSS_THREADS)
        tile.write_listed(products, notes.listed[entry] / LOSS_GEMM_TILE,
                          notes.listed[entry] % LOSS_GEMM_TILE);
}

void simple_launch_gradients(const loss_launch *part) {
    pdl_launch(part->dtype == KILN_F64 ? write_simple_gradients<double> : write_simple_gradients<float>,
               part->blocks, LOSS_THREADS, part->stream, *part);
}
