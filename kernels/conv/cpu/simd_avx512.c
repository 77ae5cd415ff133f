/* The inner loops with AVX-512. */
#ifdef __x86_64__
#include <immintrin.h>

#define LANES 16
#define LEVEL __attribute__((target("avx512f,fma")))
#define LEVEL_MACROKERNEL conv_macrokernel_avx512
#include "kernels/conv/cpu/loops.h"

VECTOR floats add_float_products(floats sums, floats factors, floats values) {
    return _mm512_fmadd_ps(factors, values, sums);
}

VECTOR doubles add_double_products(doubles sums, doubles factors, doubles values) {
    return _mm512_fmadd_pd(factors, values, sums);
}
#endif
