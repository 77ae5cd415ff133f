/* The inner loops with AVX2. */
#ifdef __x86_64__
#include <immintrin.h>

#define LANES 8
#define LEVEL __attribute__((target("avx2,fma")))
#define LEVEL_MACROKERNEL conv_macrokernel_avx2
#include "kernels/conv/cpu/loops.h"

VECTOR floats add_float_products(floats sums, floats factors, floats values) {
    return _mm256_fmadd_ps(factors, values, sums);
}

VECTOR doubles add_double_products(doubles sums, doubles factors, doubles values) {
    return _mm256_fmadd_pd(factors, values, sums);
}
#endif
