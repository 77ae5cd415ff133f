/* The vectors of one CPU level. The level's file first defines LANES, the floats in a vector, and LEVEL, the
 * attribute that allows its instructions. */
#ifndef KILN_CONV_CPU_VECTORS_H
#define KILN_CONV_CPU_VECTORS_H

#include "kernels/conv/cpu/simd.h"

#define VECTOR LEVEL static inline __attribute__((always_inline))

typedef float floats __attribute__((vector_size(4 * LANES), may_alias));
typedef double doubles __attribute__((vector_size(4 * LANES), may_alias));
typedef float quad __attribute__((vector_size(16), aligned(4), may_alias));

/* Only one member is in use, as the `real` beside it says. That is a constant once the loops are inlined. In
 * a union, GCC would copy each sum between registers at every step. */
typedef struct reals {
    floats of_f32;
    doubles of_f64;
} reals;

/* The level's file defines these. `part` is 0 for the lower lanes, and 1 for the upper ones. */
VECTOR floats add_float_products(floats sums, floats factors, floats values);
VECTOR doubles add_double_products(doubles sums, doubles factors, doubles values);
VECTOR doubles widen_part(floats values, int part);
VECTOR quad quad_of_f16(const uint16_t *from);
VECTOR void store_f16(uint16_t *to, quad values);

VECTOR int64_t lanes_of(kiln_dtype real) {
    return (int64_t)sizeof(floats) / conv_real_size(real);
}

VECTOR reals load_reals(kiln_dtype real, const char *array, int64_t index) {
    const char *place = array + index * conv_real_size(real);
    return real == KILN_F64 ? (reals){.of_f64 = *(const doubles *)place}
                            : (reals){.of_f32 = *(const floats *)place};
}

VECTOR reals add_products(kiln_dtype real, reals sums, reals factors, reals values) {
    return real == KILN_F64
               ? (reals){.of_f64 = add_double_products(sums.of_f64, factors.of_f64, values.of_f64)}
               : (reals){.of_f32 = add_float_products(sums.of_f32, factors.of_f32, values.of_f32)};
}

/* `to` may be `from`. */
VECTOR void add_to_sums(kiln_dtype real, double *to, const double *from, reals terms) {
    ((doubles *)to)[0] =
        ((const doubles *)from)[0] + (real == KILN_F64 ? terms.of_f64 : widen_part(terms.of_f32, 0));
    if (real != KILN_F64)
        ((doubles *)to)[1] = ((const doubles *)from)[1] + widen_part(terms.of_f32, 1);
}

#endif
