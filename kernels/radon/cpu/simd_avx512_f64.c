/* The inner loops with AVX-512, in float64. */
#ifdef __x86_64__
#include <immintrin.h>

#define RADON_FLOAT64
#define LANES 8
#define LEVEL __attribute__((target("avx512f,fma")))
#define LEVEL_TABLE radon_simd_avx512_f64
#include "kernels/radon/cpu/loops.h"

VECTOR reals add_product(reals sums, real factor, reals values) {
    return _mm512_fmadd_pd(_mm512_set1_pd(factor), values, sums);
}
#endif
