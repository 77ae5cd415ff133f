/* The inner loops with AVX2. */
#include "kernels/nms/cpu/best_class_loops.h"
#include "kernels/nms/cpu/lane_loops.h"

#ifdef __x86_64__
#include <immintrin.h>

#define AVX2 __attribute__((target("avx2,bmi,popcnt")))

AVX2 static inline size_t list_places(uint32_t passing, size_t start, uint32_t *places, size_t found) {
    for (; passing; passing &= passing - 1)
        places[found++] = (uint32_t)start + (uint32_t)__builtin_ctz(passing);
    return found;
}

/* The plain loop takes what is left over after the last whole step. */
static inline size_t shift_places(uint32_t *places, size_t found, size_t more, size_t start) {
    for (size_t i = found; i < found + more; i++)
        places[i] += (uint32_t)start;
    return found + more;
}

AVX2 static size_t scan_f32(const float *values, size_t count, float floor, uint32_t *places) {
    const __m256 floors = _mm256_set1_ps(floor);
    size_t found = 0, start = 0;
    for (; start + 32 <= count; start += 32) {
        uint32_t passing = 0;
        for (size_t part = 0; part < 32; part += 8)
            passing |= (uint32_t)_mm256_movemask_ps(
                           _mm256_cmp_ps(_mm256_loadu_ps(values + start + part), floors, _CMP_GE_OQ))
                       << part;
        found = list_places(passing, start, places, found);
    }
    _mm256_zeroupper();
    return shift_places(places, found,
                        nms_simd_portable.scan_f32(values + start, count - start, floor, places + found),
                        start);
}

AVX2 static size_t scan_f64(const double *values, size_t count, double floor, uint32_t *places) {
    const __m256d floors = _mm256_set1_pd(floor);
    size_t found = 0, start = 0;
    for (; start + 32 <= count; start += 32) {
        uint32_t passing = 0;
        for (size_t part = 0; part < 32; part += 4)
            passing |= (uint32_t)_mm256_movemask_pd(
                           _mm256_cmp_pd(_mm256_loadu_pd(values + start + part), floors, _CMP_GE_OQ))
                       << part;
        found = list_places(passing, start, places, found);
    }
    _mm256_zeroupper();
    return shift_places(places, found,
                        nms_simd_portable.scan_f64(values + start, count - start, floor, places + found),
                        start);
}

AVX2 static inline __m256i below_floor(const uint16_t *values, __m256i floors) {
    __m256i bits = _mm256_loadu_si256((const __m256i *)values);
    return _mm256_cmpgt_epi16(floors,
                              _mm256_xor_si256(bits, _mm256_srli_epi16(_mm256_srai_epi16(bits, 15), 1)));
}

AVX2 static size_t scan_16(const uint16_t *values, size_t count, int16_t floor, uint32_t *places) {
    const __m256i floors = _mm256_set1_epi16(floor);
    size_t found = 0, start = 0;
    for (; start + 32 <= count; start += 32) {
        /* Packing interleaves the halves of its two inputs, which the permutation undoes. */
        __m256i below =
            _mm256_packs_epi16(below_floor(values + start, floors), below_floor(values + start + 16, floors));
        found = list_places(~(uint32_t)_mm256_movemask_epi8(_mm256_permute4x64_epi64(below, 0xd8)), start,
                            places, found);
    }
    _mm256_zeroupper();
    return shift_places(places, found,
                        nms_simd_portable.scan_16(values + start, count - start, floor, places + found),
                        start);
}

/* These three are of the eight lanes from `lane` on. */
AVX2 static inline __m256 intersections(const nms_block *block, size_t lane, nms_box box) {
    __m256 width = _mm256_min_ps(_mm256_set1_ps(box.x2), _mm256_load_ps(block->x2 + lane)) -
                   _mm256_max_ps(_mm256_set1_ps(box.x1), _mm256_load_ps(block->x1 + lane));
    __m256 height = _mm256_min_ps(_mm256_set1_ps(box.y2), _mm256_load_ps(block->y2 + lane)) -
                    _mm256_max_ps(_mm256_set1_ps(box.y1), _mm256_load_ps(block->y1 + lane));
    return _mm256_max_ps(width, _mm256_setzero_ps()) * height;
}

AVX2 static inline __m256 near_half(const nms_block *block, size_t lane, nms_box box) {
    return _mm256_cmp_ps(intersections(block, lane, box),
                         _mm256_set1_ps(box.bound) + _mm256_load_ps(block->bound + lane), _CMP_GT_OQ);
}

AVX2 static inline __m256 suppressed_half(const nms_block *block, size_t lane, nms_box box,
                                          nms_overlap rule) {
    __m256 shared = intersections(block, lane, box);
    __m256 areas = (_mm256_load_ps(block->x2 + lane) - _mm256_load_ps(block->x1 + lane)) *
                   (_mm256_load_ps(block->y2 + lane) - _mm256_load_ps(block->y1 + lane));
    __m256 ious = shared / ((areas + _mm256_set1_ps(nms_area(&box))) - shared);
    __m256i differs =
        _mm256_set1_epi32((int)box.label) ^ _mm256_load_si256((const __m256i *)(block->label + lane));
    __m256i competes =
        _mm256_cmpeq_epi32(differs & _mm256_set1_epi32((int)rule.label_mask), _mm256_setzero_si256());
    return _mm256_and_ps(_mm256_and_ps(near_half(block, lane, box), _mm256_castsi256_ps(competes)),
                         _mm256_cmp_ps(ious, _mm256_set1_ps(rule.threshold), _CMP_GT_OQ));
}

AVX2 static inline uint32_t join_halves(__m256 low, __m256 high) {
    return (uint32_t)(_mm256_movemask_ps(low) | _mm256_movemask_ps(high) << 8);
}

AVX2 static inline uint32_t near(const nms_block *block, const nms_box *box) {
    return join_halves(near_half(block, 0, *box), near_half(block, 8, *box));
}

/* Dividing in every lane costs less than a branch that is often mispredicted. */
AVX2 static inline void strike(const nms_block *blocks, uint16_t *standing, uint32_t chosen,
                               const nms_box *box, const nms_overlap *overlap) {
    const nms_box kept = *box;
    const nms_overlap rule = *overlap;
    for (; chosen; chosen &= chosen - 1) {
        int i = __builtin_ctz(chosen);
        standing[i] &= (uint16_t)~join_halves(suppressed_half(&blocks[i], 0, kept, rule),
                                              suppressed_half(&blocks[i], 8, kept, rule));
    }
}

AVX2 static void pair(const nms_block *block, uint32_t lanes, const nms_block *other, uint16_t *standing,
                      const nms_overlap *overlap) {
    nms_lanes_pair(strike, block, lanes, other, standing, overlap);
}

AVX2 static inline void strike_f64(const nms_block *blocks, uint16_t *standing, uint32_t chosen,
                                   const nms_box *box, const nms_overlap *overlap) {
    nms_lanes_strike_one_by_one(near, nms_does_overlap_f64, blocks, standing, chosen, box, overlap);
}

AVX2 static void pair_f64(const nms_block *block, uint32_t lanes, const nms_block *other, uint16_t *standing,
                          const nms_overlap *overlap) {
    nms_lanes_pair(strike_f64, block, lanes, other, standing, overlap);
}

AVX2 static void best_classes(const nms_image *image, uint32_t first, uint32_t count, uint32_t *best) {
    nms_lanes_best_classes(image, first, count, best);
}

AVX2 static uint32_t make_boxes(nms_block *block, nms_format format, const nms_overlap *overlap) {
    return nms_lanes_make_boxes(block, format, overlap);
}

AVX2 static void draw(nms_sketch *sketch, const nms_block *blocks, size_t count, uint32_t label_mask) {
    nms_lanes_sketch(sketch, blocks, count, label_mask);
}

AVX2 static inline __m256i cells_of(const int8_t *side, size_t block) {
    return _mm256_load_si256((const __m256i *)(side + block * NMS_BLOCK_LANES));
}

AVX2 static uint32_t screen(const nms_sketch *sketch, const uint16_t *standing, size_t first, size_t end,
                            const nms_box *box, const nms_overlap *overlap) {
    const nms_cells reach = nms_cells_to_reach(sketch, box, overlap);
    uint32_t chosen = 0;
    for (size_t i = first / 2 * 2; i < end; i += 2) {
        __m256i apart = _mm256_cmpgt_epi8(cells_of(sketch->x1, i), _mm256_set1_epi8(reach.x2)) |
                        _mm256_cmpgt_epi8(_mm256_set1_epi8(reach.x1), cells_of(sketch->x2, i)) |
                        _mm256_cmpgt_epi8(cells_of(sketch->y1, i), _mm256_set1_epi8(reach.y2)) |
                        _mm256_cmpgt_epi8(_mm256_set1_epi8(reach.y1), cells_of(sketch->y2, i));
        __m256i competes = _mm256_cmpeq_epi8(cells_of(sketch->label, i), _mm256_set1_epi8(reach.label));
        uint32_t lanes = (uint32_t)_mm256_movemask_epi8(_mm256_andnot_si256(apart, competes));
        chosen |= (uint32_t)(((lanes & standing[i]) != 0) | ((lanes >> 16 & standing[i + 1]) != 0) << 1) << i;
    }
    return chosen;
}

const nms_simd nms_simd_avx2 = {scan_f32, scan_f64,   scan_16,  best_classes, near, strike,
                                pair,     strike_f64, pair_f64, make_boxes,   draw, screen};
#endif
