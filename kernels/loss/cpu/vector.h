/* Vectors of the level's width, for the loops that compilers do not vectorise by themselves. */
#ifndef KILN_LOSS_CPU_VECTOR_H
#define KILN_LOSS_CPU_VECTOR_H

#include "kernels/loss/cpu/simd.h"

#define VECTOR LEVEL static inline __attribute__((always_inline))

/* A loop over `lane` that becomes vector instructions. Unrolled first, the loop would never reach GCC's
 * vectoriser. */
#ifdef __clang__
#define EACH_LANE(count) _Pragma("unroll") for (int lane = 0; lane < (count); lane++)
#else
#define EACH_LANE(count) _Pragma("GCC unroll 1") for (int lane = 0; lane < (count); lane++)
#endif

enum { WIDE_LANES = LANES / 2 };

typedef float floats __attribute__((vector_size(4 * LANES)));
typedef int32_t masks __attribute__((vector_size(4 * LANES)));
typedef double doubles __attribute__((vector_size(4 * LANES)));
typedef int64_t wide_masks __attribute__((vector_size(4 * LANES)));
typedef float four_floats __attribute__((vector_size(16)));

/* The level's file defines these. */
VECTOR floats floats_of_f16(const uint16_t *from);
VECTOR void store_f16(uint16_t *to, floats values);

/* Selects by a mask. Every instruction set can vectorise this, while not all compare 64-bit integers. */
VECTOR double chosen(uint64_t mask, double if_set, double if_clear) {
    return double_of_bits((mask & bits_of_double(if_set)) | (~mask & bits_of_double(if_clear)));
}

VECTOR floats load_floats(const float *from) {
    floats values;
    memcpy(&values, from, sizeof values);
    return values;
}

VECTOR void store_floats(float *to, floats values) {
    memcpy(to, &values, sizeof values);
}

VECTOR doubles load_doubles(const double *from) {
    doubles values;
    memcpy(&values, from, sizeof values);
    return values;
}

VECTOR void store_doubles(double *to, doubles values) {
    memcpy(to, &values, sizeof values);
}

VECTOR void store_lowest_bytes(uint8_t *to, wide_masks values) {
    for (int lane = 0; lane < WIDE_LANES; lane++)
        to[lane] = (uint8_t)values[lane];
}

VECTOR floats only(masks wanted, floats values) {
    return (floats)(wanted & (masks)values);
}

VECTOR floats greater_floats(floats a, floats b) {
    floats greater;
    EACH_LANE(LANES) greater[lane] = GREATER(a[lane], b[lane]);
    return greater;
}

VECTOR floats lesser_floats(floats a, floats b) {
    floats lesser;
    EACH_LANE(LANES) lesser[lane] = LESSER(a[lane], b[lane]);
    return lesser;
}

VECTOR doubles greater_doubles(doubles a, doubles b) {
    doubles greater;
    EACH_LANE(WIDE_LANES) greater[lane] = GREATER(a[lane], b[lane]);
    return greater;
}

VECTOR floats exp_floats(floats powers) {
    floats values;
    EACH_LANE(LANES) values[lane] = quick_exp(powers[lane]);
    return values;
}

VECTOR four_floats quarter(floats values, int first) {
    return (four_floats){values[first], values[first + 1], values[first + 2], values[first + 3]};
}

VECTOR float sum_of_lanes(floats values) {
    four_floats sums = quarter(values, 0);
    for (int first = 4; first < LANES; first += 4)
        sums += quarter(values, first);
    sums += (four_floats){sums[2], sums[3], sums[2], sums[3]};
    return sums[0] + sums[1];
}

VECTOR four_floats greater_four(four_floats a, four_floats b) {
    four_floats greater;
    EACH_LANE(4) greater[lane] = GREATER(a[lane], b[lane]);
    return greater;
}

VECTOR float greatest_lane(floats values) {
    four_floats peaks = quarter(values, 0);
    for (int first = 4; first < LANES; first += 4)
        peaks = greater_four(peaks, quarter(values, first));
    peaks = greater_four(peaks, (four_floats){peaks[2], peaks[3], peaks[2], peaks[3]});
    return GREATER(peaks[0], peaks[1]);
}

#endif
