/* The inner loops with the vectors that every processor has. */
#define LANES 4
#define LEVEL
#define LEVEL_TABLE conv_simd_portable
#include "kernels/conv/cpu/loops.h"

VECTOR floats add_float_products(floats sums, floats factors, floats values) {
    return sums + factors * values;
}

VECTOR doubles add_double_products(doubles sums, doubles factors, doubles values) {
    return sums + factors * values;
}

VECTOR doubles widen_part(floats values, int part) {
    return (doubles){values[2 * part], values[2 * part + 1]};
}

VECTOR quad quad_of_f16(const uint16_t *from) {
    return (quad){float_of_f16(from[0]), float_of_f16(from[1]), float_of_f16(from[2]), float_of_f16(from[3])};
}

VECTOR void store_f16(uint16_t *to, quad values) {
    for (int lane = 0; lane < 4; lane++)
        to[lane] = f16_of_float(values[lane]);
}
