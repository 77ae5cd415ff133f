// RNN-T's first read of the logits, which keeps each node's two log-probabilities.
#include "kernels/loss/cuda/row_sums.cuh"
#include "kernels/rnnt/cuda/nodes.cuh"

static __global__ void __launch_bounds__(LOSS_THREADS) mask_nodes(loss_launch launched) {
    __shared__ loss_work work;
    const loss_place place = find_place(launched, &work);
    const uint64_t first = place.part * LOSS_NODES_PER_BLOCK;
    const uint64_t end =
        LESSER(first + LOSS_NODES_PER_BLOCK, static_cast<uint64_t>(work.problem.frames) * work.u_count);
    loss_pair *arcs = frame_of(work, work.arcs, place.item, 0);
    for (uint64_t node = first + threadIdx.x; node < end; node += LOSS_THREADS)
        arcs[node] = {LOG_ZERO, LOG_ZERO};
}

template <typename Element>
static __global__ void __launch_bounds__(LOSS_THREADS, ROW_BLOCKS<Element>) find_arcs(loss_launch launched) {
    using stored = typename Element::stored;
    __shared__ loss_work work;
    const loss_place place = find_place(launched, &work);
    if (is_refused(work, place))
        return;
    const loss_problem &problem = work.problem;
    const loss_lengths lengths = work.items[place.item].lengths;
    const rnnt_row own = find_row(work, place, lengths);
    const stored *logits = nullptr;
    uint32_t label = problem.blank;
    if (own.is_open)
        logits = static_cast<const stored *>(problem.logits.data) +
                 loss_row_offset(&problem.logits, place.item, own.frame, own.row);
    if (own.is_open && own.u < lengths.labels)
        label = u_array_of(work, work.labels, place.item)[own.u];

    const loss_row_sum sum = sum_rows<Element>(work, logits);
    if (!logits)
        return;
    auto logit = [&](uint32_t class_index) {
        return static_cast<double>(
            Element::widen(in_global_memory(logits)[class_index * problem.logits.class_stride]));
    };
    const loss_pair raw = {logit(problem.blank), logit(label)};
    const double shift = loss_row_shift(&problem, sum), log_sum = loss_row_log_sum(&problem, sum);
    arcs_of(work, place.item, lengths, own.frame, own.u) = {
        (raw.blank - shift) - log_sum, own.u < lengths.labels ? (raw.label - shift) - log_sum : LOG_ZERO};
    if (loss_has_row_factors(&problem))
        sum_of_row(work, place.item, own) = sum;
    if (isnan(sum.rest))
        work.items[place.item].nonfinite = true;
}

void rnnt_launch_mask(const loss_launch *part) {
    pdl_launch(mask_nodes, part->blocks, LOSS_THREADS, part->stream, *part);
}

void rnnt_launch_arcs(const loss_launch *part) {
    with_element(part->dtype, [&](auto element) {
        pdl_launch(find_arcs<decltype(element)>, part->blocks, LOSS_THREADS, part->stream, *part);
    });
}
