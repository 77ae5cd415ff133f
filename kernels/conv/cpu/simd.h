/* The GEMM of two packed panels, for each CPU level. */
#ifndef KILN_CONV_CPU_SIMD_H
#define KILN_CONV_CPU_SIMD_H

#include "kernels/conv/cpu/matrix.h"

enum {
    CONV_TILE_ROWS = 96,
    CONV_WIDEST_MICROTILE = 32,
    CONV_PITCH = CONV_PANEL + 16 /* no power of two, so that a column spreads over the cache's sets */
};

/* Each panel has rows of CONV_PITCH elements, and starts on a cache line. */
typedef struct conv_panels {
    kiln_dtype real;
    char *left;  /* CONV_TILE_ROWS rows */
    char *right; /* CONV_PANEL rows. Zeros follow its columns, up to a whole microtile. */
    char *mask;  /* NULL, or like `right`: no bits where a product is left out, and all elsewhere */
} conv_panels;

typedef struct conv_sums {
    _Alignas(64) double at[CONV_TILE_ROWS][CONV_PANEL];
} conv_sums;

/* Adds to the sums. Only the products of one panel are summed in its own type, so the error does not grow
 * with the length of a reduction. */
typedef void conv_macrokernel(const conv_panels *panels, int64_t rows, int64_t columns, int64_t depth,
                              conv_sums *sums);

conv_macrokernel conv_macrokernel_portable, conv_macrokernel_avx2, conv_macrokernel_avx512;

#endif
