/* The inner loops with AVX-512. */
#ifdef __x86_64__
#include <immintrin.h>

#define LANES 16
#define LEVEL __attribute__((target("avx512f,fma")))
#define LEVEL_MULTIPLY conv_multiply_avx512
#include "kernels/conv/cpu/loops.h"

VECTOR floats add_product(floats sums, float factor, floats values) {
    return _mm512_fmadd_ps(_mm512_set1_ps(factor), values, sums);
}
#endif
