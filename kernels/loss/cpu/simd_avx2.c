/* The inner loops with AVX2. */
#ifdef __x86_64__
#include <immintrin.h>

#define KILN_HAVE_FMA
#define LANES 8
#define LEVEL __attribute__((target("avx2,fma,f16c")))
#define LEVEL_TABLE loss_simd_avx2
#include "kernels/loss/cpu/loops.h"

VECTOR floats floats_of_f16(const uint16_t *from) {
    return _mm256_cvtph_ps(_mm_loadu_si128((const __m128i *)from));
}

VECTOR void store_f16(uint16_t *to, floats values) {
    _mm_storeu_si128((__m128i *)to, _mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
}
#endif
