/* The inner loops with AVX2. */
#ifdef __x86_64__
#include <immintrin.h>

#define LANES 8
#define LEVEL __attribute__((target("avx2,fma,f16c")))
#define LEVEL_TABLE conv_simd_avx2
#include "kernels/conv/cpu/f16c.h"
#include "kernels/conv/cpu/loops.h"

VECTOR floats add_float_products(floats sums, floats factors, floats values) {
    return _mm256_fmadd_ps(factors, values, sums);
}

VECTOR doubles add_double_products(doubles sums, doubles factors, doubles values) {
    return _mm256_fmadd_pd(factors, values, sums);
}

VECTOR doubles widen_part(floats values, int part) {
    return _mm256_cvtps_pd(part ? _mm256_extractf128_ps(values, 1) : _mm256_castps256_ps128(values));
}
#endif
