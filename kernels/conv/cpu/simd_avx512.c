/* The inner loops with AVX-512. */
#ifdef __x86_64__
#include <immintrin.h>

#define LANES 16
#define LEVEL __attribute__((target("avx512f,fma,f16c")))
#define LEVEL_TABLE conv_simd_avx512
#include "kernels/conv/cpu/f16c.h"
#include "kernels/conv/cpu/loops.h"

VECTOR floats add_float_products(floats sums, floats factors, floats values) {
    return _mm512_fmadd_ps(factors, values, sums);
}

VECTOR doubles add_double_products(doubles sums, doubles factors, doubles values) {
    return _mm512_fmadd_pd(factors, values, sums);
}

VECTOR doubles widen_part(floats values, int part) {
    return _mm512_maskz_cvtps_pd(0xff, part ? (__m256)_mm512_maskz_extractf64x4_pd(0xf, (__m512d)values, 1)
                                            : _mm512_castps512_ps256(values));
}
#endif
