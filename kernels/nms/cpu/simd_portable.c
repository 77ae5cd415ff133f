/* The inner loops in plain C, shaped so that compilers vectorise them. */
#include "kernels/nms/cpu/best_class_loops.h"
#include "kernels/nms/cpu/lane_loops.h"

enum { STRETCH = 64 };

PORTABLE bool reaches(const void *values, kiln_dtype dtype, size_t i, double floor) {
    if (dtype == KILN_F64)
        return ((const double *)values)[i] >= floor;
    if (dtype == KILN_F32)
        return ((const float *)values)[i] >= (float)floor;
    return nms_ordered_16(((const uint16_t *)values)[i]) >= (int16_t)floor;
}

/* Inlined with a constant type. Most stretches hold no candidate, so each is first only searched for one. */
PORTABLE size_t scan(const void *values, kiln_dtype dtype, size_t count, double floor, uint32_t *places) {
    size_t found = 0;
    for (size_t start = 0; start < count; start += STRETCH) {
        size_t end = LESSER(start + STRETCH, count);
        /* A loop is vectorised best where it gathers its answer in the width of its values. */
        uint16_t any_16 = 0;
        int32_t any_32 = 0;
        double any_64 = 0;
        for (size_t i = start; i < end; i++) {
            if (dtype == KILN_F64)
                any_64 = reaches(values, dtype, i, floor) ? 1 : any_64;
            else if (dtype == KILN_F32)
                any_32 |= -(int32_t)reaches(values, dtype, i, floor);
            else
                any_16 |= reaches(values, dtype, i, floor);
        }
        for (size_t i = start; (any_16 || any_32 || any_64 != 0) && i < end; i++) {
            places[found] = (uint32_t)i;
            found += reaches(values, dtype, i, floor);
        }
    }
    return found;
}

static size_t scan_f32(const float *values, size_t count, float floor, uint32_t *places) {
    return scan(values, KILN_F32, count, floor, places);
}

static size_t scan_f64(const double *values, size_t count, double floor, uint32_t *places) {
    return scan(values, KILN_F64, count, floor, places);
}

static size_t scan_16(const uint16_t *values, size_t count, int16_t floor, uint32_t *places) {
    return scan(values, KILN_F16, count, floor, places);
}

static inline uint32_t near_lanes(const nms_block *block, nms_box box, nms_overlap overlap) {
    uint32_t lanes = 0;
#pragma GCC unroll 1
    for (unsigned lane = 0; lane < NMS_BLOCK_LANES; lane++) {
        nms_box other = nms_block_get(block, lane);
        lanes |= -(uint32_t)nms_may_overlap(&other, &box) & -(uint32_t)nms_compete(&other, &box, &overlap) &
                 nms_lane_bits[lane];
    }
    return lanes;
}

static inline uint32_t near(const nms_block *block, const nms_box *box) {
    return near_lanes(block, *box, (nms_overlap){0});
}

static inline void strike(const nms_block *blocks, uint16_t *standing, uint32_t chosen, const nms_box *box,
                          const nms_overlap *overlap) {
    const nms_box kept = *box;
    const nms_overlap rule = *overlap;
    for (; chosen; chosen &= chosen - 1) {
        int i = __builtin_ctz(chosen);
        standing[i] ^= (uint16_t)nms_block_suppressed(
            &blocks[i], near_lanes(&blocks[i], kept, rule) & standing[i], &kept, &rule);
    }
}

static void pair(const nms_block *block, uint32_t lanes, const nms_block *other, uint16_t *standing,
                 const nms_overlap *overlap) {
    nms_lanes_pair(strike, block, lanes, other, standing, overlap);
}

static inline void strike_f64(const nms_block *blocks, uint16_t *standing, uint32_t chosen,
                              const nms_box *box, const nms_overlap *overlap) {
    nms_lanes_strike_one_by_one(near, nms_does_overlap_f64, blocks, standing, chosen, box, overlap);
}

static void pair_f64(const nms_block *block, uint32_t lanes, const nms_block *other, uint16_t *standing,
                     const nms_overlap *overlap) {
    nms_lanes_pair(strike_f64, block, lanes, other, standing, overlap);
}

static void best_classes(const nms_image *image, uint32_t first, uint32_t count, uint32_t *best) {
    nms_lanes_best_classes(image, first, count, best);
}

static uint32_t make_boxes(nms_block *block, nms_format format, const nms_overlap *overlap) {
    return nms_lanes_make_boxes(block, format, overlap);
}

static void draw(nms_sketch *sketch, const nms_block *blocks, size_t count, uint32_t label_mask) {
    nms_lanes_sketch(sketch, blocks, count, label_mask);
}

typedef int8_t cells __attribute__((vector_size(NMS_BLOCK_LANES), may_alias));
typedef uint64_t halves __attribute__((vector_size(NMS_BLOCK_LANES)));

static inline cells cells_of(const int8_t *side, size_t block) {
    return ((const cells *)side)[block];
}

static uint32_t screen(const nms_sketch *sketch, const uint16_t *standing, size_t first, size_t end,
                       const nms_box *box, const nms_overlap *overlap) {
    const nms_cells reach = nms_cells_to_reach(sketch, box, overlap);
    uint32_t chosen = 0;
    for (size_t i = first; i < end; i++) {
        cells apart = (cells_of(sketch->x1, i) > reach.x2) | (cells_of(sketch->x2, i) < reach.x1) |
                      (cells_of(sketch->y1, i) > reach.y2) | (cells_of(sketch->y2, i) < reach.y1);
        halves near = (halves)(~apart & (cells_of(sketch->label, i) == reach.label));
        chosen |= (uint32_t)(((near[0] | near[1]) != 0) & (standing[i] != 0)) << i;
    }
    return chosen;
}

const nms_simd nms_simd_portable = {scan_f32, scan_f64,   scan_16,  best_classes, near, strike,
                                    pair,     strike_f64, pair_f64, make_boxes,   draw, screen};
