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

// The whole block calls it, once `recipes` is in shared memory. The gradient may lie on the logits, since
// each value is written by the thread that read it.
template <typename Element, bool ARCS>
DEVICE void write_gradient_rows(const loss_work &work, const row_recipe<Element> *recipes, uint32_t rows,
                                typename Element::real bound) {
    const uint32_t classes = work.problem.classes, blank = work.problem.blank;
    const int64_t stride = work.problem.logits.class_stride, grad_stride = work.problem.grad.class_stride;
    with_width<Element>(work.tiling.grad_pack, [&](auto width) {
        constexpr unsigned WIDTH = decltype(width)::value, AT_ONCE = 4;
        using packed = pack<Element, WIDTH>;
        for (pack_cursor reading(classes, WIDTH), writing = reading; reading.row < rows;) {
            packed packs[AT_ONCE] = {};
#pragma unroll
            for (unsigned i = 0; i < AT_ONCE; i++, reading.advance())
                if (const auto *logits = reading.row < rows ? recipes[reading.row].logits : nullptr)
                    packs[i] = *reinterpret_cast<const packed *>(
                        address_of_pack<WIDTH>(logits, reading.column, stride));
#pragma unroll
            for (unsigned i = 0; i < AT_ONCE; i++, writing.advance()) {
                if (writing.row >= rows)
                    break;
                const row_recipe<Element> recipe = recipes[writing.row];
                store_and_forget(
                    address_of_pack<WIDTH>(recipe.grad, writing.column, grad_stride),
                    gradient_of_pack<Element, WIDTH, ARCS>(packs[i], recipe, writing.column, blank, bound));
            }
        }
    });
}

#endif
