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

AVX512 static inline __m512 intersections(const nms_block *block, nms_box box) {
    __m512 width = _mm512_min_ps(_mm512_set1_ps(box.x2), _mm512_load_ps(block->x2)) -
                   _mm512_max_ps(_mm512_set1_ps(box.x1), _mm512_load_ps(block->x1));
    __m512 height = _mm512_min_ps(_mm512_set1_ps(box.y2), _mm512_load_ps(block->y2)) -
                    _mm512_max_ps(_mm512_set1_ps(box.y1), _mm512_load_ps(block->y1));
    return _mm512_max_ps(width, _mm512_setzero_ps()) * height;
}

AVX512 static uint32_t near(const nms_block *block, const nms_box *box) {
    return _mm512_cmp_ps_mask(intersections(block, *box),
                              _mm512_set1_ps(box->bound) + _mm512_load_ps(block->bound), _CMP_GT_OQ);
}

/* Near blocks are first only noted, since a branch on each would be mispredicted for nearly every one. */
AVX512 static void strike(const nms_block *blocks, uint16_t *standing, size_t count, const nms_box *box,
                          const nms_overlap *overlap) {
    const nms_box kept = *box;
    const __m512i label = _mm512_set1_epi32((int)kept.label),
                  label_mask = _mm512_set1_epi32((int)overlap->label_mask);
    uint32_t noted[NMS_STRIKE_BLOCKS];
    size_t noted_count = 0;
    for (size_t i = 0; i < count; i++) {
        __mmask16 competes =
            _mm512_mask_testn_epi32_mask(standing[i], label ^ _mm512_load_si512(blocks[i].label), label_mask);
        __m512 bounds = _mm512_set1_ps(kept.bound) + _mm512_load_ps(blocks[i].bound);
        uint32_t lanes =
            _mm512_mask_cmp_ps_mask(competes, intersections(&blocks[i], kept), bounds, _CMP_GT_OQ);
        noted[noted_count] = (uint32_t)i << 16 | lanes;
        noted_count += lanes != 0;
    }
    for (size_t i = 0; i < noted_count; i++) {
        const nms_block *block = &blocks[noted[i] >> 16];
        __m512 shared = intersections(block, kept);
        __m512 areas = (_mm512_load_ps(block->x2) - _mm512_load_ps(block->x1)) *
                       (_mm512_load_ps(block->y2) - _mm512_load_ps(block->y1));
        __m512 ious = shared / ((areas + _mm512_set1_ps(nms_area(&kept))) - shared);
        standing[noted[i] >> 16] ^= _mm512_mask_cmp_ps_mask((__mmask16)noted[i], ious,
                                                            _mm512_set1_ps(overlap->threshold), _CMP_GT_OQ);
    }
}

const nms_simd nms_simd_avx512 = {scan_f32, scan_16, near, strike};
#endif
