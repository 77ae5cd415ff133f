/* The product of two panels, for each CPU level. */
#ifndef KILN_CONV_CPU_SIMD_H
#define KILN_CONV_CPU_SIMD_H

#include "kernels/conv/cpu/matrix.h"

enum {
    CONV_TILE_ROWS = 96,
    CONV_WIDEST_PATCH = 32,
    CONV_PITCH = CONV_PANEL + 16 /* no power of two, so that a column spreads over the cache's sets */
};

typedef struct conv_panels {
    _Alignas(64) float left[CONV_TILE_ROWS][CONV_PITCH];
    float right[CONV_PANEL][CONV_PITCH]; /* zeros follow its columns, up to a whole patch */
} conv_panels;

typedef struct conv_sums {
    _Alignas(64) double at[CONV_TILE_ROWS][CONV_PANEL];
} conv_sums;

/* Adds to the sums. Only the products of one panel are summed in float32, so the error does not grow with the
 * length of a reduction. */
typedef void conv_multiply(const conv_panels *panels, int64_t rows, int64_t columns, int64_t depth,
                           conv_sums *sums);

conv_multiply conv_multiply_portable, conv_multiply_avx2, conv_multiply_avx512;

#endif
