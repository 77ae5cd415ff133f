/* Copies a block between a tensor and an array for one CPU level, four elements at a time where it can. */
#ifndef KILN_CONV_CPU_COPY_LOOPS_H
#define KILN_CONV_CPU_COPY_LOOPS_H

#include "kernels/conv/cpu/vectors.h"

typedef double double_quad __attribute__((vector_size(32), aligned(8), may_alias));
typedef uint32_t word_quad __attribute__((vector_size(16)));
typedef uint16_t half_quad __attribute__((vector_size(8), aligned(2), may_alias));

VECTOR quad load_quad(conv_block from, int64_t index) {
    if (from.dtype == KILN_F32)
        return *(const quad *)((const float *)from.data + index);
    if (from.dtype == KILN_F64)
        return __builtin_convertvector(*(const double_quad *)((const double *)from.data + index), quad);
    const uint16_t *halves = (const uint16_t *)from.data + index;
    return from.dtype == KILN_F16
               ? quad_of_f16(halves)
               : (quad)(__builtin_convertvector(*(const half_quad *)halves, word_quad) << 16);
}

VECTOR void store_quad(conv_block to, int64_t index, quad values) {
    if (to.dtype == KILN_F32)
        *(quad *)((float *)to.data + index) = values;
    else if (to.dtype == KILN_F16)
        store_f16((uint16_t *)to.data + index, values);
    else
#pragma GCC unroll 1
        for (int lane = 0; lane < 4; lane++)
            ((uint16_t *)to.data)[index + lane] = bf16_of_float(values[lane]);
}

/* Where a length is no multiple of four, the last quad overlaps the one before it. */
VECTOR void copy_rows(conv_block to, conv_block from, int64_t rows, int64_t columns) {
    for (int64_t row = 0; row < rows; row++) {
        const int64_t target = row * to.strides[0], source = row * from.strides[0];
#pragma GCC unroll 2
        for (int64_t i = 0; i < columns - 4; i += 4)
            store_quad(to, target + i, load_quad(from, source + i));
        store_quad(to, target + columns - 4, load_quad(from, source + columns - 4));
    }
}

VECTOR void interleave(const quad from[4], quad to[4]) {
    for (size_t i = 0; i < 2; i++) {
        const quad first = from[i], second = from[i + 2];
        to[2 * i] = (quad){first[0], second[0], first[1], second[1]};
        to[2 * i + 1] = (quad){first[2], second[2], first[3], second[3]};
    }
}

VECTOR void transpose_square(conv_block to, conv_block from, int64_t top, int64_t left) {
    quad square[4], mixed[4];
#pragma GCC unroll 4
    for (int i = 0; i < 4; i++)
        square[i] = load_quad(from, (left + i) * from.strides[1] + top);
    interleave(square, mixed);
    interleave(mixed, square);
#pragma GCC unroll 4
    for (int i = 0; i < 4; i++)
        store_quad(to, (top + i) * to.strides[0] + left, square[i]);
}

/* The inner loop follows the tensor, whose lines may all fall into one set of the cache. */
VECTOR void transpose(conv_block to, conv_block from, int64_t rows, int64_t columns) {
    const bool stores_sums = from.dtype == KILN_F64;
    const int64_t lines = stores_sums ? rows : columns, length = stores_sums ? columns : rows;
    for (int64_t next = 0; next < lines; next += 4) {
        const int64_t line = LESSER(next, lines - 4);
        for (int64_t i = 0; i < length - 4; i += 4)
            transpose_square(to, from, stores_sums ? line : i, stores_sums ? i : line);
        transpose_square(to, from, stores_sums ? line : length - 4, stores_sums ? length - 4 : line);
    }
}

VECTOR void copy_each(conv_block to, conv_block from, int64_t rows, int64_t columns) {
    for (int64_t row = 0; row < rows; row++)
#pragma GCC unroll 4
        for (int64_t i = 0; i < columns; i++) {
            const int64_t target = row * to.strides[0] + i * to.strides[1],
                          source = row * from.strides[0] + i * from.strides[1];
            if (to.dtype == KILN_F32)
                ((float *)to.data)[target] = load_float(from.data, from.dtype, source);
            else
                store_double(to.data, to.dtype, target, load_double(from.data, from.dtype, source));
        }
}

VECTOR void copy_as(kiln_dtype to_type, conv_block to, kiln_dtype from_type, conv_block from, int64_t rows,
                    int64_t columns) {
    to.dtype = to_type;
    from.dtype = from_type;
    const bool stores_quads = to_type != KILN_F64 && to.strides[1] == 1 && columns >= 4;
    if (stores_quads && from.strides[1] == 1)
        copy_rows(to, from, rows, columns);
    else if (stores_quads && from.strides[0] == 1 && rows >= 4)
        transpose(to, from, rows, columns);
    else
        copy_each(to, from, rows, columns);
}

VECTOR conv_block with_axes(const conv_block *block, bool swapped) {
    return (conv_block){block->data, block->dtype, {block->strides[swapped], block->strides[!swapped]}};
}

/* The blocks are transposed if need be, so that the rows of `to` run along its memory. */
LEVEL static void copy(const conv_block *target, const conv_block *source, int64_t height, int64_t width) {
    const bool swapped = width == 1 || (height > 1 && target->strides[0] < target->strides[1]);
    const conv_block to = with_axes(target, swapped), from = with_axes(source, swapped);
    const int64_t rows = swapped ? width : height, columns = swapped ? height : width;
    if (from.dtype == KILN_F64 && to.dtype == KILN_F32)
        copy_as(KILN_F32, to, KILN_F64, from, rows, columns);
    else if (from.dtype == KILN_F64 && to.dtype == KILN_F16)
        copy_as(KILN_F16, to, KILN_F64, from, rows, columns);
    else if (from.dtype == KILN_F64 && to.dtype == KILN_BF16)
        copy_as(KILN_BF16, to, KILN_F64, from, rows, columns);
    else if (from.dtype == KILN_F64)
        copy_as(KILN_F64, to, KILN_F64, from, rows, columns);
    else if (to.dtype == KILN_F64)
        copy_as(KILN_F64, to, from.dtype, from, rows, columns);
    else if (from.dtype == KILN_F32)
        copy_as(KILN_F32, to, KILN_F32, from, rows, columns);
    else if (from.dtype == KILN_F16)
        copy_as(KILN_F32, to, KILN_F16, from, rows, columns);
    else
        copy_as(KILN_F32, to, KILN_BF16, from, rows, columns);
}

#endif
