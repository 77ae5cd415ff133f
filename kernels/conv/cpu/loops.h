/* The GEMM of two panels for one CPU level. The level's file first defines LANES, the floats in a vector;
 * LEVEL, the attribute that allows its instructions; and LEVEL_MACROKERNEL, the name to define. */
#ifndef KILN_CONV_CPU_LOOPS_H
#define KILN_CONV_CPU_LOOPS_H

#include "kernels/conv/cpu/simd.h"

#define VECTOR LEVEL static inline __attribute__((always_inline))

typedef float floats __attribute__((vector_size(4 * LANES), may_alias));
typedef double doubles __attribute__((vector_size(4 * LANES), may_alias));

/* Holds floats or doubles, as the `real` beside it says. That is a constant once the loops are inlined. */
typedef int32_t reals __attribute__((vector_size(4 * LANES), may_alias));

/* The level's file defines these. */
VECTOR floats add_float_products(floats sums, floats factors, floats values);
VECTOR doubles add_double_products(doubles sums, doubles factors, doubles values);

VECTOR reals add_products(kiln_dtype real, reals sums, reals factors, reals values) {
    return real == KILN_F64 ? (reals)add_double_products((doubles)sums, (doubles)factors, (doubles)values)
                            : (reals)add_float_products((floats)sums, (floats)factors, (floats)values);
}

/* Subtracting zero changes no value, and gives every lane a copy. */
VECTOR reals broadcast(kiln_dtype real, const void *panel, int64_t index) {
    return real == KILN_F64 ? (reals)(((const double *)panel)[index] - (doubles){0})
                            : (reals)(((const float *)panel)[index] - (floats){0});
}

/* The microkernel keeps a microtile of sums in registers, with two vectors for each row. */
enum { MICROTILE_ROWS = 6 };

VECTOR int64_t microtile_columns(kiln_dtype real) {
    return 2 * (int64_t)sizeof(reals) / conv_real_size(real);
}

VECTOR void microkernel(conv_panels panels, int64_t top, int rows, int64_t left, int64_t depth,
                        conv_sums *sums) {
    const kiln_dtype real = panels.real;
    reals microtile[MICROTILE_ROWS][2] = {{{0}}};
    for (int64_t inner = 0; inner < depth; inner++) {
        const int64_t offset = (inner * CONV_PITCH + left) * conv_real_size(real);
        const reals *right = (const reals *)(panels.right + offset);
#pragma GCC unroll 6
        for (int row = 0; row < rows; row++) {
            const reals factors = broadcast(real, panels.left, (top + row) * CONV_PITCH + inner);
#pragma GCC unroll 2
            for (int i = 0; i < 2; i++) {
                reals kept = factors;
                if (panels.mask)
                    kept &= ((const reals *)(panels.mask + offset))[i];
                microtile[row][i] = add_products(real, microtile[row][i], kept, right[i]);
            }
        }
    }
#pragma GCC unroll 6
    for (int row = 0; row < rows; row++) {
        _Alignas(64) union {
            reals vectors[2];
            float singles[2 * LANES];
            double doubles[LANES];
        } line = {{microtile[row][0], microtile[row][1]}};
#pragma GCC unroll 1
        for (int i = 0; i < microtile_columns(real); i++)
            sums->at[top + row][left + i] += real == KILN_F64 ? line.doubles[i] : (double)line.singles[i];
    }
}

VECTOR void multiply_as(conv_panels panels, int64_t rows, int64_t columns, int64_t depth, conv_sums *sums) {
    for (int64_t left = 0; left < columns; left += microtile_columns(panels.real)) {
        int64_t top = 0;
        for (; top + MICROTILE_ROWS <= rows; top += MICROTILE_ROWS)
            microkernel(panels, top, MICROTILE_ROWS, left, depth, sums);
        for (; top + 4 <= rows; top += 4)
            microkernel(panels, top, 4, left, depth, sums);
        for (; top < rows; top++)
            microkernel(panels, top, 1, left, depth, sums);
    }
}

VECTOR void multiply_in(kiln_dtype real, const conv_panels *panels, int64_t rows, int64_t columns,
                        int64_t depth, conv_sums *sums) {
    if (panels->mask)
        multiply_as((conv_panels){real, panels->left, panels->right, panels->mask}, rows, columns, depth,
                    sums);
    else
        multiply_as((conv_panels){real, panels->left, panels->right, NULL}, rows, columns, depth, sums);
}

LEVEL void LEVEL_MACROKERNEL(const conv_panels *panels, int64_t rows, int64_t columns, int64_t depth,
                             conv_sums *sums) {
    if (panels->real == KILN_F64)
        multiply_in(KILN_F64, panels, rows, columns, depth, sums);
    else
        multiply_in(KILN_F32, panels, rows, columns, depth, sums);
}

#endif
