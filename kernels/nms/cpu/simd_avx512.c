/* The inner loops with AVX-512. */
#include "kernels/nms/cpu/simd.h"

#ifdef __x86_64__
#include <immintrin.h>

#define AVX512 __attribute__((target("avx512f,avx512bw,bmi2,popcnt")))

/* Stores all sixteen lanes, since compressing straight to memory is slow on some processors. */
AVX512 static inline size_t list_places(uint64_t passing, size_t start, uint32_t *places, size_t found) {
    __m512i lanes = _mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
    for (size_t part = 0; part < 64; part += 16) {
        __mmask16 some = (__mmask16)(passing >> part);
        __m512i where = _mm512_add_epi32(lanes, _mm512_set1_epi32((int)(start + part)));
        _mm512_storeu_si512(places + found, _mm512_maskz_compress_epi32(some, where));
        found += (size_t)__builtin_popcount(some);
    }
    return found;
}

AVX512 static inline uint64_t first_lanes(size_t count) {
    return _bzhi_u64(UINT64_MAX, (unsigned)LESSER(count, 64));
}

AVX512 static size_t scan_f32(const float *values, size_t count, float floor, uint32_t *places) {
    const __m512 floors = _mm512_set1_ps(floor);
    size_t found = 0;
    for (size_t start = 0; start < count; start += 64) {
        uint64_t present = first_lanes(count - start), passing = 0;
        for (size_t part = 0; part < 64; part += 16) {
            __m512 some = _mm512_maskz_loadu_ps((__mmask16)(present >> part), values + start + part);
            passing |= (uint64_t)_mm512_cmp_ps_mask(some, floors, _CMP_GE_OQ) << part;
        }
        if (passing & present)
            found = list_places(passing & present, start, places, found);
    }
    return found;
}

AVX512 static size_t scan_16(const uint16_t *values, size_t count, int16_t floor, uint32_t *places) {
    const __m512i floors = _mm512_set1_epi16(floor);
    size_t found = 0;
    for (size_t start = 0; start < count; start += 64) {
        uint64_t present = first_lanes(count - start), passing = 0;
        for (size_t part = 0; part < 64; part += 32) {
            __m512i bits = _mm512_maskz_loadu_epi16((__mmask32)(present >> part), values + start + part);
            __m512i ordered = _mm512_xor_si512(bits, _mm512_srli_epi16(_mm512_srai_epi16(bits, 15), 1));
            passing |= (uint64_t)_mm512_cmpge_epi16_mask(ordered, floors) << part;
        }
        if (passing & present)
            found = list_places(passing & present, start, places, found);
    }
    return found;
}

AVX512 static size_t find_near(const nms_block *blocks, size_t count, const nms_box *box, uint32_t label_mask,
                               uint32_t *lanes) {
    const __m512 x1 = _mm512_set1_ps(box->x1), y1 = _mm512_set1_ps(box->y1), x2 = _mm512_set1_ps(box->x2),
                 y2 = _mm512_set1_ps(box->y2);
    const __m512 bound = _mm512_set1_ps(box->bound);
    const __m512i label = _mm512_set1_epi32((int)box->label), mask = _mm512_set1_epi32((int)label_mask);
    for (size_t index = 0; index < count; index++) {
        const nms_block *block = &blocks[index];
        __mmask16 competes = _mm512_testn_epi32_mask(label ^ _mm512_load_si512(block->label), mask);
        __m512 width =
            _mm512_min_ps(x2, _mm512_load_ps(block->x2)) - _mm512_max_ps(x1, _mm512_load_ps(block->x1));
        __m512 height =
            _mm512_min_ps(y2, _mm512_load_ps(block->y2)) - _mm512_max_ps(y1, _mm512_load_ps(block->y1));
        __m512 shared = _mm512_max_ps(width, _mm512_setzero_ps()) * height;
        __mmask16 near =
            _mm512_mask_cmp_ps_mask(competes, shared, bound + _mm512_load_ps(block->bound), _CMP_GT_OQ);
        if (near) {
            *lanes = near;
            return index;
        }
    }
    return count;
}

const nms_simd nms_simd_avx512 = {scan_f32, scan_16, find_near};
#endif
