/* The inner loops with AVX2, for few images. */
#ifdef __x86_64__
#include <immintrin.h>

#define LANES 4
#define LEVEL __attribute__((target("avx2,fma")))
#define LEVEL_TABLE radon_simd_avx2_narrow
#include "kernels/radon/cpu/loops.h"

VECTOR reals add_product(reals sums, real factor, reals values) {
    return _mm_fmadd_ps(_mm_set1_ps(factor), values, sums);
}
#endif
