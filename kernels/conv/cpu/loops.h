/* The product of two panels for one CPU level. The level's file first defines LANES, the floats in a vector;
 * LEVEL, the attribute that allows its instructions; and LEVEL_MULTIPLY, the name to define. */
#ifndef KILN_CONV_CPU_LOOPS_H
#define KILN_CONV_CPU_LOOPS_H

#include "kernels/conv/cpu/simd.h"

#define VECTOR LEVEL static inline __attribute__((always_inline))

typedef float floats __attribute__((vector_size(4 * LANES), may_alias));

/* The level's file defines this. */
VECTOR floats add_product(floats sums, float factor, floats values);

/* The sums of a patch stay in registers. */
enum { PATCH_ROWS = 6, PATCH_COLUMNS = 2 * LANES };

VECTOR void multiply_patch(const conv_panels *panels, int64_t top, int rows, int64_t left, int64_t depth,
                           conv_sums *sums) {
    floats patch[PATCH_ROWS][2] = {{{0}}};
    for (int64_t inner = 0; inner < depth; inner++) {
        const floats *right = (const floats *)&panels->right[inner][left];
#pragma GCC unroll 6
        for (int row = 0; row < rows; row++) {
            patch[row][0] = add_product(patch[row][0], panels->left[top + row][inner], right[0]);
            patch[row][1] = add_product(patch[row][1], panels->left[top + row][inner], right[1]);
        }
    }
#pragma GCC unroll 6
    for (int row = 0; row < rows; row++) {
        _Alignas(64) float line[PATCH_COLUMNS];
        *(floats *)line = patch[row][0];
        *(floats *)&line[LANES] = patch[row][1];
#pragma GCC unroll 1
        for (int i = 0; i < PATCH_COLUMNS; i++)
            sums->at[top + row][left + i] += (double)line[i];
    }
}

LEVEL void LEVEL_MULTIPLY(const conv_panels *panels, int64_t rows, int64_t columns, int64_t depth,
                          conv_sums *sums) {
    for (int64_t left = 0; left < columns; left += PATCH_COLUMNS) {
        int64_t top = 0;
        for (; top + PATCH_ROWS <= rows; top += PATCH_ROWS)
            multiply_patch(panels, top, PATCH_ROWS, left, depth, sums);
        for (; top + 4 <= rows; top += 4)
            multiply_patch(panels, top, 4, left, depth, sums);
        for (; top < rows; top++)
            multiply_patch(panels, top, 1, left, depth, sums);
    }
}

#endif
