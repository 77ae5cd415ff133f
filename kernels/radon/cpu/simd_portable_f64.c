/* The inner loops with the vectors that every processor has, in float64. */
#define RADON_FLOAT64
#define LANES 2
#define LEVEL
#define LEVEL_TABLE radon_simd_portable_f64
#include "kernels/radon/cpu/loops.h"

VECTOR reals add_product(reals sums, real factor, reals values) {
    return sums + factor * values;
}
