/* The inner loops with AVX-512. */
#include "kernels/nms/cpu/best_class_loops.h"
#include "kernels/nms/cpu/lane_loops.h"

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

/* A word of bits for each step of 64 values. Which steps hold a candidate is hard to predict, so a scan first
 * notes them all. */
typedef struct hits {
    _Alignas(64) uint64_t passing[NMS_SCAN_CHUNK / 64];
} hits;

_Static_assert(NMS_SCAN_CHUNK <= 64 * 64, "one word has a bit for each step");

AVX512 static inline size_t list_hits(const hits *noted, size_t count, uint32_t *places) {
    const uint64_t scanned = first_lanes(divide_up(count, 64));
    uint64_t steps = 0;
    for (size_t step = 0; step * 64 < count; step += 8) {
        __m512i words = _mm512_maskz_load_epi64((__mmask8)(scanned >> step), noted->passing + step);
        steps |= (uint64_t)_mm512_test_epi64_mask(words, words) << step;
    }
    size_t found = 0;
    for (; steps; steps &= steps - 1) {
        size_t step = (size_t)__builtin_ctzll(steps);
        found = list_places(noted->passing[step], step * 64, places, found);
    }
    return found;
}

AVX512 static inline uint64_t passing_f32(const float *values, uint64_t present, __m512 floors) {
    uint64_t passing = 0;
    for (size_t part = 0; part < 64; part += 16) {
        __m512 some = _mm512_maskz_loadu_ps((__mmask16)(present >> part), values + part);
        passing |= (uint64_t)_mm512_cmp_ps_mask(some, floors, _CMP_GE_OQ) << part;
    }
    return passing & present;
}

AVX512 static size_t scan_f32(const float *values, size_t count, float floor, uint32_t *places) {
    const __m512 floors = _mm512_set1_ps(floor);
    hits noted;
    size_t start = 0;
    for (; start + 64 <= count; start += 64)
        noted.passing[start / 64] = passing_f32(values + start, UINT64_MAX, floors);
    if (start < count)
        noted.passing[start / 64] = passing_f32(values + start, first_lanes(count - start), floors);
    return list_hits(&noted, count, places);
}

AVX512 static inline uint64_t passing_f64(const double *values, uint64_t present, __m512d floors) {
    uint64_t passing = 0;
    for (size_t part = 0; part < 64; part += 8) {
        __m512d some = _mm512_maskz_loadu_pd((__mmask8)(present >> part), values + part);
        passing |= (uint64_t)_mm512_cmp_pd_mask(some, floors, _CMP_GE_OQ) << part;
    }
    return passing & present;
}

AVX512 static size_t scan_f64(const double *values, size_t count, double floor, uint32_t *places) {
    const __m512d floors = _mm512_set1_pd(floor);
    hits noted;
    size_t start = 0;
    for (; start + 64 <= count; start += 64)
        noted.passing[start / 64] = passing_f64(values + start, UINT64_MAX, floors);
    if (start < count)
        noted.passing[start / 64] = passing_f64(values + start, first_lanes(count - start), floors);
    return list_hits(&noted, count, places);
}

AVX512 static inline uint64_t passing_16(const uint16_t *values, uint64_t present, __m512i floors,
                                         bool orders_negatives) {
    __mmask32 halves[2];
    for (size_t half = 0; half < 2; half++) {
        __m512i bits = _mm512_maskz_loadu_epi16((__mmask32)(present >> 32 * half), values + 32 * half);
        if (orders_negatives)
            bits ^= _mm512_srli_epi16(_mm512_srai_epi16(bits, 15), 1);
        halves[half] = _mm512_cmple_epi16_mask(floors, bits);
    }
    return (halves[0] | (uint64_t)halves[1] << 32) & present;
}

/* No negative value reaches a floor that is not negative, so there the bits are compared as they are. */
AVX512 static size_t scan_16(const uint16_t *values, size_t count, int16_t floor, uint32_t *places) {
    const __m512i floors = _mm512_set1_epi16(floor);
    hits noted;
    size_t start = 0;
    for (; floor >= 0 && start + 64 <= count; start += 64)
        noted.passing[start / 64] = passing_16(values + start, UINT64_MAX, floors, false);
    for (; start < count; start += 64)
        noted.passing[start / 64] = passing_16(values + start, first_lanes(count - start), floors, true);
    return list_hits(&noted, count, places);
}

AVX512 static inline __m512 intersections(const nms_block *block, nms_box box) {
    __m512 width = _mm512_min_ps(_mm512_set1_ps(box.x2), _mm512_load_ps(block->x2)) -
                   _mm512_max_ps(_mm512_set1_ps(box.x1), _mm512_load_ps(block->x1));
    __m512 height = _mm512_min_ps(_mm512_set1_ps(box.y2), _mm512_load_ps(block->y2)) -
                    _mm512_max_ps(_mm512_set1_ps(box.y1), _mm512_load_ps(block->y1));
    return _mm512_max_ps(width, _mm512_setzero_ps()) * height;
}

AVX512 static inline uint32_t near(const nms_block *block, const nms_box *box) {
    return _mm512_cmp_ps_mask(intersections(block, *box),
                              _mm512_set1_ps(box->bound) + _mm512_load_ps(block->bound), _CMP_GT_OQ);
}

/* Dividing in every block costs less than a branch that is often mispredicted. */
AVX512 static inline void strike(const nms_block *blocks, uint16_t *standing, uint32_t chosen,
                                 const nms_box *box, const nms_overlap *overlap) {
    const nms_box kept = *box;
    const __m512i label = _mm512_set1_epi32((int)kept.label),
                  label_mask = _mm512_set1_epi32((int)overlap->label_mask);
    const __m512 threshold = _mm512_set1_ps(overlap->threshold);
    for (; chosen; chosen &= chosen - 1) {
        int i = __builtin_ctz(chosen);
        const nms_block *block = &blocks[i];
        __m512 shared = intersections(block, kept);
        __m512 areas = (_mm512_load_ps(block->x2) - _mm512_load_ps(block->x1)) *
                       (_mm512_load_ps(block->y2) - _mm512_load_ps(block->y1));
        __mmask16 lanes = _mm512_testn_epi32_mask(label ^ _mm512_load_si512(block->label), label_mask);
        lanes = _mm512_mask_cmp_ps_mask(
            lanes, shared, _mm512_set1_ps(kept.bound) + _mm512_load_ps(block->bound), _CMP_GT_OQ);
        __m512 ious = shared / ((areas + _mm512_set1_ps(nms_area(&kept))) - shared);
        standing[i] &= (uint16_t)~_mm512_mask_cmp_ps_mask(lanes, ious, threshold, _CMP_GT_OQ);
    }
}

AVX512 static void pair(const nms_block *block, uint32_t lanes, const nms_block *other, uint16_t *standing,
                        const nms_overlap *overlap) {
    nms_lanes_pair(strike, block, lanes, other, standing, overlap);
}

AVX512 static inline void strike_f64(const nms_block *blocks, uint16_t *standing, uint32_t chosen,
                                     const nms_box *box, const nms_overlap *overlap) {
    nms_lanes_strike_one_by_one(near, nms_does_overlap_f64, blocks, standing, chosen, box, overlap);
}

AVX512 static void pair_f64(const nms_block *block, uint32_t lanes, const nms_block *other,
                            uint16_t *standing, const nms_overlap *overlap) {
    nms_lanes_pair(strike_f64, block, lanes, other, standing, overlap);
}

AVX512 static void best_classes(const nms_image *image, uint32_t first, uint32_t count, uint32_t *best) {
    nms_lanes_best_classes(image, first, count, best);
}

AVX512 static uint32_t make_boxes(nms_block *block, nms_format format, const nms_overlap *overlap) {
    return nms_lanes_make_boxes(block, format, overlap);
}

AVX512 static void draw(nms_sketch *sketch, const nms_block *blocks, size_t count, uint32_t label_mask) {
    nms_lanes_sketch(sketch, blocks, count, label_mask);
}

AVX512 static inline __m512i cells_of(const int8_t *side, size_t block) {
    return _mm512_load_si512(side + block * NMS_BLOCK_LANES);
}

AVX512 static uint32_t screen(const nms_sketch *sketch, const uint16_t *standing, size_t first, size_t end,
                              const nms_box *box, const nms_overlap *overlap) {
    const nms_cells reach = nms_cells_to_reach(sketch, box, overlap);
    uint32_t chosen = 0;
    const uint64_t tops = UINT64_C(0x8000800080008000);
    for (size_t i = first / 4 * 4; i < end; i += 4) {
        __mmask64 lanes = _mm512_cmpeq_epi8_mask(cells_of(sketch->label, i), _mm512_set1_epi8(reach.label));
        lanes = _mm512_mask_cmple_epi8_mask(lanes, cells_of(sketch->x1, i), _mm512_set1_epi8(reach.x2));
        lanes = _mm512_mask_cmpge_epi8_mask(lanes, cells_of(sketch->x2, i), _mm512_set1_epi8(reach.x1));
        lanes = _mm512_mask_cmple_epi8_mask(lanes, cells_of(sketch->y1, i), _mm512_set1_epi8(reach.y2));
        lanes = _mm512_mask_cmpge_epi8_mask(lanes, cells_of(sketch->y2, i), _mm512_set1_epi8(reach.y1));
        uint64_t near = lanes & (standing[i] | (uint64_t)standing[i + 1] << 16 |
                                 (uint64_t)standing[i + 2] << 32 | (uint64_t)standing[i + 3] << 48);
        chosen |= (uint32_t)_pext_u64(((near & ~tops) + ~tops) | near, tops) << i;
    }
    return chosen;
}

const nms_simd nms_simd_avx512 = {scan_f32, scan_f64,   scan_16,  best_classes, near, strike,
                                  pair,     strike_f64, pair_f64, make_boxes,   draw, screen};
#endif
