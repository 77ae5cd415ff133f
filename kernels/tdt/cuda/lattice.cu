// TDT's arcs, its recursions and its occupancies.
#include "kernels/loss/cuda/wavefront.cuh"
#include "kernels/rnnt/cuda/nodes.cuh"
#include "kernels/tdt/cuda/stages.h"
#include "kernels/tdt/lattice.h"

// The durations whose loads are in flight together.
constexpr unsigned DURATIONS_AT_ONCE = 5;

// The whole block calls it.
DEVICE tdt_lattice lattice_of(const loss_work &work, uint32_t item) {
    __shared__ uint32_t durations[LOSS_MAX_DURATIONS];
    const uint32_t count = work.problem.duration_count;
    for (uint32_t k = threadIdx.x; k < count; k += blockDim.x)
        durations[k] = row_of(work.durations, item, 1, 0, count)[k];
    __syncthreads();
    return {row_of(work.duration_arcs, item, uint64_t{work.problem.frames} * count, 0, work.u_count),
            frame_of(work, work.sums[LOSS_FORWARD], work.directions == 2 ? item : 0, 0),
            frame_of(work, work.sums[LOSS_BACKWARD], item, 0),
            durations,
            count,
            work.u_count,
            work.items[item].lengths};
}

// As for_each_node, but an item's nodes come in the order in which its diagonals store them, so that the
// accesses to its many arcs coalesce.
template <typename Visit>
DEVICE void for_each_stored_node(const loss_place &place, uint32_t width, uint32_t frames, Visit visit) {
    for_each_node(place, width, [&](uint32_t row, uint32_t u) {
        visit(row < frames ? (row + frames - u % frames) % frames : row, u);
    });
}

static __global__ void __launch_bounds__(LOSS_THREADS) find_duration_arcs(loss_launch launched) {
    __shared__ loss_work work;
    const loss_place place = find_place(launched, &work);
    if (is_refused(work, place))
        return;
    const tdt_lattice lattice = lattice_of(work, place.item);
    for_each_stored_node(place, work.u_count, lattice.lengths.frames, [&](uint32_t frame, uint32_t u) {
        if (frame < lattice.lengths.frames && u <= lattice.lengths.labels &&
            !tdt_set_arcs(&lattice, &work.problem, place.item, tdt_node_at(&lattice, frame, u),
                          arcs_of(work, place.item, lattice.lengths, frame, u)))
            work.items[place.item].nonfinite = true;
    });
}

template <bool FORWARD> DEVICE double sum_node(const tdt_lattice &lattice, tdt_node node) {
    double peak = LOG_ZERO, total = 0;
    for (uint32_t first = 0; first < lattice.duration_count; first += DURATIONS_AT_ONCE) {
        loss_pair terms[DURATIONS_AT_ONCE];
        double higher = peak;
#pragma unroll
        for (unsigned i = 0; i < DURATIONS_AT_ONCE; i++) {
            const uint32_t k = LESSER(first + i, lattice.duration_count - 1);
            const loss_pair found =
                FORWARD ? tdt_entering(&lattice, node, k) : tdt_leaving(&lattice, node, k);
            terms[i] = k == first + i ? found : loss_pair{LOG_ZERO, LOG_ZERO};
        }
#pragma unroll
        for (const loss_pair &term : terms)
            higher = fmax(higher, fmax(term.blank, term.label));
        const double shift = higher > LOG_ZERO ? higher : 0.0;
        total *= exp(peak - shift);
#pragma unroll
        for (const loss_pair &term : terms)
            total += exp(term.blank - shift) + exp(term.label - shift);
        peak = higher;
    }
    return peak + log(total);
}

// A node reads the sums of many earlier steps, so they pass through global memory and not through run_tile.
template <bool FORWARD> DEVICE void sum_tile(const tdt_lattice &lattice, const wavefront_tile &tile) {
    const loss_lengths lengths = lattice.lengths;
    for (uint32_t step = tile.begin; step < tile.end; step++) {
        const uint32_t frame = step - tile.u;
        if (frame < lengths.frames && tile.u <= lengths.labels) {
            const tdt_node node =
                FORWARD ? tdt_node_at(&lattice, frame, tile.u)
                        : tdt_node_at(&lattice, lengths.frames - 1 - frame, lengths.labels - tile.u);
            (FORWARD ? lattice.alphas : lattice.betas)[tdt_cell(&lattice, node.row, node.u)] =
                sum_node<FORWARD>(lattice, node);
        }
        __syncthreads();
    }
}

// Beta at the first node is the log-likelihood, so it is the direction that a loss without its gradient
// takes.
static __global__ void __launch_bounds__(LOSS_WIDEST_CHUNK) tdt_alpha_beta(loss_launch launched) {
    __shared__ loss_work work;
    const loss_place place = find_place(launched, &work);
    if (is_refused(work, place))
        return;
    loss_item &item = work.items[place.item];
    const tdt_lattice lattice = lattice_of(work, place.item);
    const loss_lengths lengths = lattice.lengths;
    wavefront_tile tile;
    if (!find_tile(&tile, launched, work, place, item, lengths.frames + lengths.labels, lengths.frames))
        return;
    if (tile.direction == 1) {
        sum_tile<true>(lattice, tile);
        return;
    }
    sum_tile<false>(lattice, tile);
    if (!tile.pauses && tile.u == lengths.labels)
        item.log_likelihood = lattice.betas[0];
}

static __global__ void __launch_bounds__(LOSS_THREADS) finish_nodes(loss_launch launched) {
    __shared__ loss_work work;
    const loss_place place = find_place(launched, &work);
    if (is_refused(work, place))
        return;
    const loss_problem &problem = work.problem;
    const loss_item item = work.items[place.item];
    write_loss(work, place, item);
    if (!loss_has_row_factors(&problem))
        return;
    const tdt_lattice lattice = lattice_of(work, place.item);
    const double scale = loss_grad_scale(&problem, place.item);
    for_each_stored_node(place, work.problem.rows, item.lengths.frames, [&](uint32_t frame, uint32_t u) {
        const bool is_open = frame < item.lengths.frames && u <= item.lengths.labels;
        if (is_open && has_alignment(item))
            frame_of(work, work.occupancies, place.item, frame)[u] =
                tdt_finish_node(&lattice, &work.problem, place.item, tdt_node_at(&lattice, frame, u), scale);
        else if (frame < work.problem.frames)
            tdt_fill_durations(&work.problem, place.item, frame, u, is_open ? filler_of(item) : 0.0);
    });
}

void tdt_launch_arcs(const loss_launch *part) {
    pdl_launch(find_duration_arcs, part->blocks, LOSS_THREADS, part->stream, *part);
}

void tdt_launch_alpha_beta(const loss_launch *part) {
    pdl_launch(tdt_alpha_beta, part->blocks, part->chunk_width, part->stream, *part);
}

void tdt_launch_occupancies(const loss_launch *part) {
    pdl_launch(finish_nodes, part->blocks, LOSS_THREADS, part->stream, *part);
}
