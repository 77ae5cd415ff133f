/* The inner loops with the vectors that every processor has. */
#define LANES 4
#define LEVEL
#define LEVEL_TABLE radon_simd_portable
#include "kernels/radon/cpu/loops.h"

VECTOR reals add_product(reals sums, real factor, reals values) {
    return sums + factor * values;
}
