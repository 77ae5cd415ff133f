/* Arithmetic to float64's accuracy, for where float32 would cancel. The C library's does not vectorise. */
#ifndef KILN_LOSS_CPU_WIDE_LOOPS_H
#define KILN_LOSS_CPU_WIDE_LOOPS_H

#include "kernels/loss/cpu/vector.h"

#define LN2_HIGH 0x1.62e42feep-1 /* short enough to multiply by an exponent exactly */
#define LN2_LOW 0x1.a39ef35793c76p-33

enum { MANTISSA_BITS = 52, EXPONENT_BIAS = 1023 };

VECTOR double wide_multiply_add(double a, double b, double c) {
#ifdef KILN_HAVE_FMA
    return fma(a, b, c);
#else
    return a * b + c;
#endif
}

/* The highest power comes first. Even and odd powers are summed side by side, to halve the wait. */
VECTOR double polynomial(const double *terms, int pairs, double x) {
    double square = x * x, odd = terms[0], even = terms[1];
#pragma GCC unroll 8
    for (int term = 2; term < 2 * pairs; term += 2) {
        odd = wide_multiply_add(odd, square, terms[term]);
        even = wide_multiply_add(even, square, terms[term + 1]);
    }
    return wide_multiply_add(odd, x, even);
}

/* exp(x) for x <= 0: exactly 1 at 0, and 0 below -700. */
VECTOR double wide_exp(double x) {
    static const double taylor[] = {1.0 / 6227020800,
                                    1.0 / 479001600,
                                    1.0 / 39916800,
                                    1.0 / 3628800,
                                    1.0 / 362880,
                                    1.0 / 40320,
                                    1.0 / 5040,
                                    1.0 / 720,
                                    1.0 / 120,
                                    1.0 / 24,
                                    1.0 / 6,
                                    1.0 / 2,
                                    1,
                                    1};
    const double rounder = 0x1.8p52 + EXPONENT_BIAS;
    double rounded = wide_multiply_add(x, M_LOG2E, rounder), exponent = rounded - rounder;
    double rest = wide_multiply_add(exponent, -LN2_LOW, wide_multiply_add(exponent, -LN2_HIGH, x));
    double value = polynomial(taylor, 7, rest) * double_of_bits(bits_of_double(rounded) << MANTISSA_BITS);
    return chosen(0 - (bits_of_double(x + 700) >> 63), 0, value);
}

/* log1p(x) for x >= 0. With 1 + x = m 2^k and m near 1, log m = 2 atanh((m - 1) / (m + 1)). */
VECTOR double wide_log1p(double x) {
    static const double atanh_terms[] = {2.0 / 19, 2.0 / 17, 2.0 / 15, 2.0 / 13, 2.0 / 11,
                                         2.0 / 9,  2.0 / 7,  2.0 / 5,  2.0 / 3,  2};
    uint64_t biased = bits_of_double((1 + x) * M_SQRT2) >> MANTISSA_BITS;
    double power = double_of_bits(biased << MANTISSA_BITS);
    double exponent = double_of_bits(bits_of_double(0x1p52) | biased) - (0x1p52 + EXPONENT_BIAS);
    double ratio = (x + (1 - power)) / (x + (1 + power));
    return wide_multiply_add(ratio, polynomial(atanh_terms, 5, ratio * ratio), exponent * M_LN2);
}

LEVEL static void exp_each(double *values, size_t count) {
    for (size_t i = 0; i < count; i++)
        values[i] = wide_exp(values[i]);
}

LEVEL static void log1p_each(double *values, size_t count) {
    for (size_t i = 0; i < count; i++)
        values[i] = wide_log1p(values[i]);
}

/* The GEMM's microkernel keeps a microtile of sums in registers. */
enum { MICROTILE_ROWS = 4, MICROTILE_VECTORS = 2, MICROTILE_COLUMNS = MICROTILE_VECTORS * WIDE_LANES };

VECTOR doubles add_product(doubles sums, double factor, doubles values) {
    doubles result = {0};
    EACH_LANE(WIDE_LANES) result[lane] = wide_multiply_add(factor, values[lane], sums[lane]);
    return result;
}

/* Rows past the matrix's end repeat its last row. */
VECTOR void microkernel(const loss_matrix *left, loss_tile right, size_t top, size_t column, loss_tile sums) {
    const double *rows[MICROTILE_ROWS];
    doubles microtile[MICROTILE_ROWS][MICROTILE_VECTORS];
    for (size_t row = 0; row < MICROTILE_ROWS; row++) {
        rows[row] = left->data + LESSER(top + row, left->rows - 1) * left->row_stride;
        for (size_t part = 0; part < MICROTILE_VECTORS; part++)
            microtile[row][part] = load_doubles(&sums[top + row][column + part * WIDE_LANES]);
    }
    for (size_t inner = 0; inner < left->columns; inner++) {
#pragma GCC unroll 4
        for (size_t row = 0; row < MICROTILE_ROWS; row++) {
#pragma GCC unroll 4
            for (size_t part = 0; part < MICROTILE_VECTORS; part++)
                microtile[row][part] =
                    add_product(microtile[row][part], rows[row][inner * left->column_stride],
                                load_doubles(&right[inner][column + part * WIDE_LANES]));
        }
    }
    for (size_t row = 0; row < MICROTILE_ROWS; row++)
        for (size_t part = 0; part < MICROTILE_VECTORS; part++)
            store_doubles(&sums[top + row][column + part * WIDE_LANES], microtile[row][part]);
}

LEVEL static void multiply(const loss_matrix *left, loss_tile right, uint32_t columns, loss_tile sums) {
    for (size_t top = 0; top < left->rows; top += MICROTILE_ROWS)
        for (size_t column = 0; column < columns; column += MICROTILE_COLUMNS)
            microkernel(left, right, top, column, sums);
}

#endif
