/* The inner loops with AVX-512. */
#ifdef __x86_64__
#include <immintrin.h>

#define KILN_HAVE_FMA
#define LANES 16
#define LEVEL __attribute__((target("avx512f,avx512bw,fma")))
#define LEVEL_TABLE loss_simd_avx512
#include "kernels/loss/cpu/loops.h"

VECTOR floats floats_of_f16(const uint16_t *from) {
    return _mm512_cvtph_ps(_mm256_loadu_si256((const __m256i *)from));
}

VECTOR void store_f16(uint16_t *to, floats values) {
    _mm256_storeu_si256((__m256i *)to, _mm512_maskz_cvtps_ph(0xffff, values, _MM_FROUND_TO_NEAREST_INT));
}
#endif
