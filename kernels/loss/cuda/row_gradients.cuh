// Writes a block's rows of a gradient: a multiple of the softmax, but for up to two entries.
#ifndef KILN_LOSS_CUDA_ROW_GRADIENTS_CUH
#define KILN_LOSS_CUDA_ROW_GRADIENTS_CUH

#include "kernels/loss/cuda/packs.cuh"
#include "kernels/loss/cuda/work.h"

// grad(v) = factor * exp(logits(v) - shift), or just the factor where there are no logits.
template <typename Element> struct alignas(16) row_recipe {
    const typename Element::stored *logits;
    typename Element::stored *grad;
    typename Element::real shift, factor;
    typename Element::real at_blank, at_label;
    uint32_t label;
};

// A thread's position among the packs of all the rows, which are taken as one list.
struct pack_cursor {
    uint32_t row, column;
    uint32_t classes, row_step, column_step;

    __device__ __forceinline__ pack_cursor(uint32_t row_length, uint32_t width)
        : row(threadIdx.x * width / row_length), column(threadIdx.x * width % row_length),
          classes(row_length), row_step(LOSS_THREADS * width / row_length),
          column_step(LOSS_THREADS * width % row_length) {
    }

    __device__ __forceinline__ void advance() {
        column += column_step;
        row += row_step + (column >= classes);
        column -= column >= classes ? classes : 0;
    }
};

// With ARCS, entries are clipped to `bound`, and those of the blank and the label come from the recipe.
template <typename Element, unsigned WIDTH, bool ARCS>
DEVICE pack<Element, WIDTH> gradient_of_pack(pack<Element, WIDTH> values, const row_recipe<Element> &recipe,
                                             uint32_t column, uint32_t blank, typename Element::real bound) {
    const uint32_t blank_at = blank - column, label_at = recipe.label - column;
    typename Element::real grads[WIDTH];
#pragma unroll
    for (unsigned i = 0; i < WIDTH; i++)
        grads[i] = recipe.factor * exp_of(Element::widen(values.at[i]) - recipe.shift);
    if (ARCS && fabs(recipe.factor) > bound) {
#pragma unroll
        for (auto &grad : grads)
            grad = fmax(fmin(grad, bound), -bound);
    }
#pragma unroll
    for (unsigned i = 0; i < WIDTH; i++)
        values.at[i] = Element::narrow(ARCS && i == blank_at   ? recipe.at_blank
                                       : ARCS && i == label_at ? recipe.at_label
                                                               : grads[i]);
    return values;
}

// Writes the packs that `count` numbers of each row stand for. `column_of` gives a number's column.
template <typename Element, unsigned WIDTH, bool ARCS, unsigned AT_ONCE, typename ColumnOf>
DEVICE void write_packs(const loss_problem &problem, const row_recipe<Element> *recipes, uint32_t rows,
                        uint32_t count, typename Element::real bound, ColumnOf column_of) {
    using packed = pack<Element, WIDTH>;
    const uint32_t last = problem.classes - WIDTH, blank = problem.blank;
    const int64_t stride = problem.logits.class_stride, grad_stride = problem.grad.class_stride;
    for (pack_cursor reading(count, WIDTH), writing = reading; reading.row < rows;) {
        packed packs[AT_ONCE] = {};
#pragma unroll
        for (unsigned i = 0; i < AT_ONCE; i++, reading.advance()) {
            const auto *logits = reading.row < rows ? recipes[reading.row].logits : nullptr;
            if (const uint32_t column = column_of(logits, reading.column); logits && column <= last)
                packs[i] = *reinterpret_cast<const packed *>(address_of_pack<WIDTH>(logits, column, stride));
        }
#pragma unroll
        for (unsigned i = 0; i < AT_ONCE; i++, writing.advance()) {
            if (writing.row >= rows)
                break;
            const row_recipe<Element> recipe = recipes[writing.row];
            if (const uint32_t column = column_of(recipe.grad, writing.column); column <= last)
                store_and_forget(
                    address_of_pack<WIDTH>(recipe.grad, column, grad_stride),
                    gradient_of_pack<Element, WIDTH, ARCS>(packs[i], recipe, column, blank, bound));
        }
    }
}

// The whole block calls it, once `recipes` is in shared memory. The gradient may lie on the logits, since
// each value is written by the thread that read it.
template <typename Element, bool ARCS>
DEVICE void write_gradient_rows(const loss_work &work, const row_recipe<Element> *recipes, uint32_t rows,
                                typename Element::real bound) {
    using stored = typename Element::stored;
    const uint32_t classes = work.problem.classes;
    if (work.tiling.has_grad_edges) {
        constexpr unsigned WIDEST = 16 / sizeof(stored);
        write_packs<Element, 1, ARCS, 2>(
            work.problem, recipes, rows, 2 * WIDEST, bound,
            [&](const stored *row, uint32_t number) { return row_body<WIDEST>(row, classes).edge(number); });
    }
    with_width<Element>(work.tiling.grad_pack, [&](auto width) {
        constexpr unsigned WIDTH = decltype(width)::value;
        write_packs<Element, WIDTH, ARCS, 4>(
            work.problem, recipes, rows, classes / WIDTH * WIDTH, bound,
            [&](const stored *row, uint32_t number) { return row_body<WIDTH>(row, classes).first + number; });
    });
}

#endif
