/* The inner loops with AVX2. */
#ifdef __x86_64__
#include <immintrin.h>

#define LANES 8
#define LEVEL __attribute__((target("avx2,fma")))
#define LEVEL_MULTIPLY conv_multiply_avx2
#include "kernels/conv/cpu/loops.h"

VECTOR floats add_product(floats sums, float factor, floats values) {
    return _mm256_fmadd_ps(_mm256_set1_ps(factor), values, sums);
}
#endif
