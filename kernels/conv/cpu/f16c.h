/* Converts f16 on the levels of x86-64 that have instructions for it. */
#ifndef KILN_CONV_CPU_F16C_H
#define KILN_CONV_CPU_F16C_H

#include "kernels/conv/cpu/vectors.h"

#include <immintrin.h>

VECTOR quad quad_of_f16(const uint16_t *from) {
    return _mm_cvtph_ps(_mm_loadl_epi64((const __m128i_u *)from));
}

VECTOR void store_f16(uint16_t *to, quad values) {
    _mm_storel_epi64((__m128i_u *)to, _mm_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
}

#endif
