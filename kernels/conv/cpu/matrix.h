/* A tensor seen as a matrix that exists only a panel at a time. */
#ifndef KILN_CONV_CPU_MATRIX_H
#define KILN_CONV_CPU_MATRIX_H

#include "kernels/common/strided.h"

enum { CONV_PANEL = 128 }; /* the most rows, or columns, that are taken at once */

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
    bool padded; /* it reaches outside `bounds`, and has zeros there */
    int64_t bounds[2];
} conv_matrix;

typedef struct conv_range {
    int64_t first, count;
} conv_range;

static inline int64_t conv_index_size(const conv_index *index) {
    return index->sizes[0] * index->sizes[1] * index->sizes[2];
}

/* A panel's elements are `real`, which is f32 or f64. An f64 tensor needs an f64 panel. */
PORTABLE int64_t conv_real_size(kiln_dtype real) {
    return real == KILN_F64 ? sizeof(double) : sizeof(float);
}

/* In the next two, neither range is empty, and the pitches are those of the array. */
void conv_pack(const conv_matrix *matrix, conv_range rows, conv_range columns, kiln_dtype real, void *panel,
               int64_t row_pitch, int64_t column_pitch);
void conv_store(const conv_matrix *matrix, conv_range rows, conv_range columns, const double *sums,
                int64_t row_pitch);

#endif
