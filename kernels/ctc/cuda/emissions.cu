// CTC's one pass over the logits. A block sums its rows, and reads them again from the cache.
#include "kernels/ctc/cuda/scaled_recursion.cuh"
#include "kernels/loss/cuda/row_gradients.cuh"
#include "kernels/loss/cuda/row_sums.cuh"

template <typename Element>
static __global__ void __launch_bounds__(LOSS_THREADS, ROW_BLOCKS<Element>) emit(loss_launch launched) {
    using stored = typename Element::stored;
    using real = typename Element::real;
    __shared__ loss_work work;
    __shared__ row_recipe<Element> recipes[LOSS_THREADS];
    __shared__ double log_sums[LOSS_THREADS];
    const loss_place place = find_place(launched, &work);
    if (is_refused(work, place))
        return;
    const loss_problem &problem = work.problem;
    loss_item &item = work.items[place.item];
    if (work.is_fused && item.done)
        return;
    const uint32_t first = static_cast<uint32_t>(place.part) * work.tiling.rows, frame = first + threadIdx.x;
    const uint32_t rows = LESSER(work.tiling.rows, problem.frames - first), frames = item.lengths.frames;
    const uint32_t live_rows = frames > first ? LESSER(rows, frames - first) : 0, columns = item.columns;
    const auto *logits = static_cast<const stored *>(problem.logits.data) +
                         loss_row_offset(&problem.logits, place.item, first, 0);
    const stored *own =
        threadIdx.x < live_rows ? logits + threadIdx.x * problem.logits.frame_stride : nullptr;

    const loss_row_sum sum = sum_rows<Element>(work, own);
    if (threadIdx.x < rows) {
        const bool has_softmax = sum.peak > LOG_ZERO && !problem.normalized,
                   aligns = problem.kind == LOSS_ALIGN;
        if (isnan(sum.rest))
            item.nonfinite = true;
        if (aligns)
            *row_of(work.row_sums, place.item, problem.frames, frame, 1) = sum;
        log_sums[threadIdx.x] = aligns ? 0.0 : loss_row_log_sum(&problem, sum);
        recipes[threadIdx.x] = {
            has_softmax ? own : nullptr,
            problem.with_grad ? static_cast<stored *>(problem.grad.data) +
                                    loss_row_offset(&problem.grad, place.item, frame, 0)
                              : nullptr,
            static_cast<real>(loss_row_shift(&problem, sum)),
            static_cast<real>(has_softmax ? loss_grad_scale(&problem, place.item) / (1.0 + sum.rest) : 0.0),
            0,
            0,
            0};
    }
    __syncthreads();

    const uint32_t *class_of = row_of(work.class_of, place.item, 1, 0, work.columns);
    double *emissions = row_of(work.emissions, place.item, problem.frames, first, work.columns);
    const int64_t frame_stride = problem.logits.frame_stride, class_stride = problem.logits.class_stride;
    const uint64_t width = work.columns;
    for (pack_cursor at(columns, 1); at.row < live_rows; at.advance()) {
        const real value = Element::widen(
            in_global_memory(logits)[at.row * frame_stride + class_of[at.column] * class_stride]);
        const double emission =
            (static_cast<double>(value) - static_cast<double>(recipes[at.row].shift)) - log_sums[at.row];
        emissions[at.row * width + at.column] = emission;
        if (work.tries_scaled)
            row_of(work.probabilities, place.item, problem.frames, first + at.row, width)[at.column] =
                probability_of(emission);
    }
    if (!problem.with_grad)
        return;
    __syncthreads();
    write_gradient_rows<Element, false>(work, recipes, rows, 0);
}

void ctc_launch_emissions(const loss_launch *part) {
    with_element(part->dtype, [&](auto element) {
        pdl_launch(emit<decltype(element)>, part->blocks, LOSS_THREADS, part->stream, *part);
    });
}
