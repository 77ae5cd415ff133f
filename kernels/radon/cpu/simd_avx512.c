/* The inner loops with AVX-512. */
#ifdef __x86_64__
#include <immintrin.h>

#define LANES 16
#define LEVEL __attribute__((target("avx512f,fma")))
#define LEVEL_TABLE radon_simd_avx512
#include "kernels/radon/cpu/loops.h"

VECTOR reals add_product(reals sums, real factor, reals values) {
    return _mm512_fmadd_ps(_mm512_set1_ps(factor), values, sums);
}
#endif
