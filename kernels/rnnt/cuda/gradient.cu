// RNN-T's second read of the logits, and its one write. A row whose gradient rounds to 0 is not read.
#include "kernels/loss/cuda/row_gradients.cuh"
#include "kernels/rnnt/cuda/nodes.cuh"
#include "kernels/rnnt/factors.h"

// The softmax and the occupancy of a confident arc are both near 1, so their difference is taken in float64.
DEVICE rnnt_factors factors_of(const loss_work &work, uint32_t index, const loss_item &item,
                               const rnnt_row &own) {
    const loss_problem &problem = work.problem;
    if (!own.is_open || !has_alignment(item))
        return rnnt_filled_factors(own.is_open ? filler_of(item) : 0.0);
    const loss_row_sum sum = sum_of_row(work, index, own);
    const loss_pair arcs = arcs_of(work, index, item.lengths, own.frame, own.u);
    loss_pair occupancies =
        loss_stores_occupancies(&work)
            ? emissions_at(problem, frame_of(work, work.occupancies, index, own.frame), own.u)
            : occupancies_of(work, index, item.lengths, own.frame, own.u, arcs);
    occupancies.label *= problem.label_boost;
    const double through = problem.normalized ? 0.0 : occupancies.blank + occupancies.label;
    auto entry = [&](double arc, double taken) { return (through > 0 ? exp(arc) * through : 0.0) - taken; };
    return {loss_row_shift(&problem, sum), through / (1.0 + sum.rest), entry(arcs.blank, occupancies.blank),
            entry(arcs.label, occupancies.label)};
}

template <typename Element>
DEVICE row_recipe<Element> recipe_of(const loss_work &work, uint32_t index, const loss_item &item,
                                     const rnnt_row &own, double scale) {
    using stored = typename Element::stored;
    using real = typename Element::real;
    const loss_problem &problem = work.problem;
    stored *grad =
        static_cast<stored *>(problem.grad.data) + loss_row_offset(&problem.grad, index, own.frame, own.row);
    if (!own.is_open)
        return {nullptr, grad, 0, 0, 0, 0, LOSS_NONE};
    const rnnt_factors factors = problem.takes_factors
                                     ? rnnt_load_factors(&problem, index, own.frame, own.row)
                                     : factors_of(work, index, item, own);
    // The scale may be infinite, and the zeros of an item with no alignment stay zeros.
    auto scaled = [&](double entry) { return static_cast<real>(entry == 0 ? 0 : entry * scale); };
    row_recipe<Element> recipe = {nullptr,
                                  grad,
                                  0,
                                  0,
                                  scaled(rnnt_clipped(&problem, factors.blank)),
                                  scaled(rnnt_clipped(&problem, factors.label)),
                                  label_of(work, index, item.lengths, own.u)};
    if (fabs(scaled(factors.softmax)) < Element::vanishing)
        return recipe;
    recipe.logits = static_cast<const stored *>(problem.logits.data) +
                    loss_row_offset(&problem.logits, index, own.frame, own.row);
    recipe.shift = static_cast<real>(factors.shift);
    recipe.factor = scaled(factors.softmax);
    return recipe;
}

template <typename Element>
static __global__ void __launch_bounds__(LOSS_THREADS, ROW_BLOCKS<Element>)
    write_gradient(loss_launch launched) {
    __shared__ loss_work work;
    __shared__ row_recipe<Element> recipes[LOSS_THREADS];
    const loss_place place = find_place(launched, &work);
    if (is_refused(work, place))
        return;
    const loss_item &item = work.items[place.item];
    const rnnt_row own = find_row(work, place, item.lengths);
    const double scale = loss_grad_scale(&work.problem, place.item);
    if (own.exists)
        recipes[threadIdx.x] = recipe_of<Element>(work, place.item, item, own, scale);
    if (own.exists && work.problem.takes_factors)
        rnnt_scale_given_durations(&work.problem, place.item, own.frame, own.row, scale);
    const uint32_t rows = __syncthreads_count(own.exists);
    write_gradient_rows<Element, true>(work, recipes, rows,
                                       static_cast<typename Element::real>(work.problem.clamp * fabs(scale)));
}

// A block takes a square of nodes, as the lattice lies by diagonals and the factors by frames.
static __global__ void __launch_bounds__(LOSS_THREADS) write_factors(loss_launch launched) {
    __shared__ loss_work work;
    const loss_place place = find_place(launched, &work);
    if (is_refused(work, place))
        return;
    const loss_item &item = work.items[place.item];
    static_assert(RNNT_PATCH * RNNT_PATCH == LOSS_THREADS);
    const uint64_t across = divide_up(work.problem.rows, RNNT_PATCH);
    const uint64_t frame = place.part / across * RNNT_PATCH + threadIdx.x / RNNT_PATCH,
                   row = place.part % across * RNNT_PATCH + threadIdx.x % RNNT_PATCH;
    const rnnt_row own = row_at(work, place.item, item.lengths, frame * work.problem.rows + row);
    if (own.exists && row < work.problem.rows)
        rnnt_store_factors(&work.problem, place.item, own.frame, own.row,
                           factors_of(work, place.item, item, own));
}

void rnnt_launch_gradient(const loss_launch *part) {
    with_element(part->dtype, [&](auto element) {
        pdl_launch(write_gradient<decltype(element)>, part->blocks, LOSS_THREADS, part->stream, *part);
    });
}

void rnnt_launch_factors(const loss_launch *part) {
    pdl_launch(write_factors, part->blocks, LOSS_THREADS, part->stream, *part);
}
