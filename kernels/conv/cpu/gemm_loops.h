/* The GEMM of two panels for one CPU level. */
#ifndef KILN_CONV_CPU_GEMM_LOOPS_H
#define KILN_CONV_CPU_GEMM_LOOPS_H

#include "kernels/conv/cpu/vectors.h"

/* Subtracting zero changes no value, and gives every lane a copy. */
VECTOR reals broadcast(kiln_dtype real, const void *array, int64_t index) {
    return real == KILN_F64 ? (reals){.of_f64 = ((const double *)array)[index] - (doubles){0}}
                            : (reals){.of_f32 = ((const float *)array)[index] - (floats){0}};
}

VECTOR reals masked(reals values, reals mask) {
    typedef int32_t bits __attribute__((vector_size(sizeof(floats))));
    return (reals){(floats)((bits)values.of_f32 & (bits)mask.of_f32),
                   (doubles)((bits)values.of_f64 & (bits)mask.of_f64)};
}

/* The microkernel keeps a microtile of sums in registers, of which AVX-512 has twice as many. */
enum { MICROTILE_ROWS = 6, MICROTILE_VECTORS = LANES == 16 ? 4 : 2 };

VECTOR void microkernel(conv_panels panels, int64_t top, int rows, int64_t left, int vectors, int64_t depth,
                        conv_sums *sums) {
    const kiln_dtype real = panels.real;
    const char *starts[MICROTILE_ROWS];
    reals microtile[MICROTILE_ROWS][MICROTILE_VECTORS] = {0};
#pragma GCC unroll 6
    for (int row = 0; row < rows; row++)
        starts[row] = panels.left + panels.left_offsets->rows[top + row] * conv_real_size(real);
    for (int64_t inner = 0; inner < depth; inner++) {
#pragma GCC unroll 6
        for (int row = 0; row < rows; row++) {
            const reals factors = broadcast(real, starts[row], panels.left_offsets->columns[inner]);
#pragma GCC unroll 4
            for (int i = 0; i < vectors; i++) {
                const int64_t index = inner * CONV_PITCH + left + i * lanes_of(real);
                const reals kept =
                    panels.mask ? masked(factors, load_reals(real, panels.mask, index)) : factors;
                microtile[row][i] =
                    add_products(real, microtile[row][i], kept, load_reals(real, panels.right, index));
            }
        }
    }
#pragma GCC unroll 6
    for (int row = 0; row < rows; row++)
#pragma GCC unroll 4
        for (int i = 0; i < vectors; i++) {
            double *place = &sums->at[top + row][left + i * lanes_of(real)];
            add_to_sums(real, place, place, microtile[row][i]);
        }
}

VECTOR void multiply_strip(conv_panels panels, int64_t rows, int64_t left, int vectors, int64_t depth,
                           conv_sums *sums) {
    int64_t top = 0;
    for (; top + MICROTILE_ROWS <= rows; top += MICROTILE_ROWS)
        microkernel(panels, top, MICROTILE_ROWS, left, vectors, depth, sums);
    for (; top + 2 <= rows; top += 2)
        microkernel(panels, top, 2, left, vectors, depth, sums);
    if (top < rows)
        microkernel(panels, top, 1, left, vectors, depth, sums);
}

VECTOR void multiply_as(conv_panels panels, int64_t rows, int64_t columns, int64_t depth, conv_sums *sums) {
    const int64_t lanes = lanes_of(panels.real),
                  vectors = (int64_t)divide_up((uint64_t)columns, (uint64_t)lanes);
    int64_t done = 0;
    for (; !panels.mask && done + MICROTILE_VECTORS <= vectors; done += MICROTILE_VECTORS)
        multiply_strip(panels, rows, done * lanes, MICROTILE_VECTORS, depth, sums);
    for (; !panels.mask && MICROTILE_VECTORS > 2 && done + 2 <= vectors; done += 2)
        multiply_strip(panels, rows, done * lanes, 2, depth, sums);
    for (; done < vectors; done++)
        multiply_strip(panels, rows, done * lanes, 1, depth, sums);
}

VECTOR void multiply_in(kiln_dtype real, const conv_panels *panels, int64_t rows, int64_t columns,
                        int64_t depth, conv_sums *sums) {
    if (panels->mask)
        multiply_as((conv_panels){real, panels->left, panels->left_offsets, panels->right, panels->mask},
                    rows, columns, depth, sums);
    else
        multiply_as((conv_panels){real, panels->left, panels->left_offsets, panels->right, NULL}, rows,
                    columns, depth, sums);
}

LEVEL static void multiply(const conv_panels *panels, int64_t rows, int64_t columns, int64_t depth,
                           conv_sums *sums) {
    if (panels->real == KILN_F64)
        multiply_in(KILN_F64, panels, rows, columns, depth, sums);
    else
        multiply_in(KILN_F32, panels, rows, columns, depth, sums);
}

#endif
