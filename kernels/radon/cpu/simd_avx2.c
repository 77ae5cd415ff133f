/* The inner loops with AVX2. */
#ifdef __x86_64__
#include <immintrin.h>

#define LANES 8
#define LEVEL __attribute__((target("avx2,fma")))
#define LEVEL_TABLE radon_simd_avx2
#include "kernels/radon/cpu/loops.h"

VECTOR reals add_product(reals sums, real factor, reals values) {
    return _mm256_fmadd_ps(_mm256_set1_ps(factor), values, sums);
}
#endif
