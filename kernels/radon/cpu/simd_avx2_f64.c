/* The inner loops with AVX2, in float64. */
#ifdef __x86_64__
#include <immintrin.h>

#define RADON_FLOAT64
#define LANES 4
#define LEVEL __attribute__((target("avx2,fma")))
#define LEVEL_TABLE radon_simd_avx2_f64
#include "kernels/radon/cpu/loops.h"

VECTOR reals add_product(reals sums, real factor, reals values) {
    return _mm256_fmadd_pd(_mm256_set1_pd(factor), values, sums);
}
#endif
