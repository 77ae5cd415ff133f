/* A tensor seen as a matrix that exists only a panel at a time. */
#ifndef KILN_CONV_CPU_MATRIX_H
#define KILN_CONV_CPU_MATRIX_H

#include "kernels/common/strided.h"
#include "kernels/conv/cpu/simd.h"

/* A matrix's index has three digits. The highest moves along one of the tensor's first two axes, from
 * `first`, and the others down and across its last two, by `steps`. */
typedef struct conv_index {
    int axis;
    int64_t first;
    int64_t sizes[3], steps[2];
} conv_index;

typedef struct conv_matrix {
    strided tensor;
    conv_index rows, columns; /* the steps of `columns` are positive */
    int64_t origin[2];
    bool padded; /* it may reach outside `bounds` */
    int64_t bounds[2];
} conv_matrix;

typedef struct conv_range {
    int64_t first, count;
} conv_range;

static inline conv_index conv_plain_index(int axis, int64_t first, int64_t count) {
    return (conv_index){axis, first, {count, 1, 1}, {1, 1}};
}

static inline int64_t conv_index_size(const conv_index *index) {
    return index->sizes[0] * index->sizes[1] * index->sizes[2];
}

static inline int64_t conv_pieces(int64_t total, int64_t size) {
    return (int64_t)divide_up((uint64_t)total, (uint64_t)size);
}

static inline conv_range conv_piece(int64_t total, int64_t size, int64_t index) {
    return (conv_range){index * size, LESSER(total - index * size, size)};
}

/* How far apart in the tensor the elements of most neighbouring indices are. */
int64_t conv_lowest_stride(const strided *tensor, const conv_index *index);

/* Copies between part of a matrix and an array. Each range has from 1 to CONV_PANEL indices. */
typedef void conv_transfer(const conv_simd *simd, const conv_matrix *matrix, conv_range rows,
                           conv_range columns, conv_block array);

conv_transfer conv_pack; /* Where the matrix is padded, the array keeps what it had. */
conv_transfer conv_store;

/* An element's offset in the tensor is the sum of its row's and its column's. The matrix has no padding. */
void conv_list_offsets(const conv_matrix *matrix, conv_range rows, conv_range columns, int64_t *of_rows,
                       int64_t *of_columns);

#endif
