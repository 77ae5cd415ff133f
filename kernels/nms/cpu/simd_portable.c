/* The inner loops in plain C, shaped so that compilers vectorise them. */
#include "kernels/nms/cpu/lane_loops.h"

enum { STRETCH = 64 };

PORTABLE bool reaches(const void *values, kiln_dtype dtype, size_t i, double min_score) {
    if (dtype == KILN_F64)
        return ((const double *)values)[i] >= min_score;
    if (dtype == KILN_F32)
        return ((const float *)values)[i] >= (float)min_score;
    return nms_ordered_16(((const uint16_t *)values)[i]) >= (int16_t)min_score;
}

/* Most stretches hold no candidate, so each is first only searched for one. The dtype is a constant once this
 * is inlined. */
PORTABLE size_t scan(const void *values, kiln_dtype dtype, size_t count, double min_score, uint32_t *places) {
    size_t found = 0;
    for (size_t start = 0; start < count; start += STRETCH) {
        size_t end = LESSER(start + STRETCH, count);
        /* A loop is vectorised best where it gathers its answer in the width of its values. */
        uint16_t any_16 = 0;
        int32_t any_32 = 0;
        double any_64 = 0;
        for (size_t i = start; i < end; i++) {
            if (dtype == KILN_F64)
                any_64 = reaches(values, dtype, i, min_score) ? 1 : any_64;
            else if (dtype == KILN_F32)
                any_32 |= -(int32_t)reaches(values, dtype, i, min_score);
            else
                any_16 |= reaches(values, dtype, i, min_score);
        }
        for (size_t i = start; (any_16 || any_32 || any_64 != 0) && i < end; i++) {
            places[found] = (uint32_t)i;
            found += reaches(values, dtype, i, min_score);
        }
    }
    return found;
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

static inline void suppress(const nms_block *blocks, uint16_t *alive, uint32_t chosen, const nms_box *box,
                            const nms_overlap *overlap) {
    const nms_box kept = *box;
    const nms_overlap rule = *overlap;
    for (; chosen; chosen &= chosen - 1) {
        int i = __builtin_ctz(chosen);
        alive[i] ^= (uint16_t)nms_block_suppressed(&blocks[i], near_lanes(&blocks[i], kept, rule) & alive[i],
                                                   &kept, &rule);
    }
}

typedef int8_t cells __attribute__((vector_size(NMS_BLOCK_LANES), may_alias));
typedef uint64_t halves __attribute__((vector_size(NMS_BLOCK_LANES)));

static inline cells cells_of(const int8_t *side, size_t block) {
    return ((const cells *)side)[block];
}

static uint32_t coarse_test(const nms_quantized *quantized, const uint16_t *alive, size_t first, size_t end,
                            const nms_box *box, const nms_overlap *overlap) {
    const nms_cells reach = nms_cells_to_reach(quantized, box, overlap);
    uint32_t chosen = 0;
    for (size_t i = first; i < end; i++) {
        cells apart = (cells_of(quantized->x1, i) > reach.x2) | (cells_of(quantized->x2, i) < reach.x1) |
                      (cells_of(quantized->y1, i) > reach.y2) | (cells_of(quantized->y2, i) < reach.y1);
        halves near = (halves)(~apart & (cells_of(quantized->label, i) == reach.label));
        chosen |= (uint32_t)(((near[0] | near[1]) != 0) & (alive[i] != 0)) << i;
    }
    return chosen;
}

#define TARGET
#define TABLE nms_simd_portable
#include "kernels/nms/cpu/simd_table.h"
