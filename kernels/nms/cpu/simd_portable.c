/* The inner loops in plain C, shaped so that compilers vectorise them. */
#include "kernels/nms/cpu/simd.h"

/* A table, since not every instruction set can shift lanes by different amounts. */
static const uint32_t lane_bits[NMS_BLOCK_LANES] = {
    0x1, 0x2, 0x4, 0x8, 0x10, 0x20, 0x40, 0x80, 0x100, 0x200, 0x400, 0x800, 0x1000, 0x2000, 0x4000, 0x8000};

enum { STRETCH = 64 };

/* Most stretches hold no candidate, so each is first only searched for one. */
static size_t scan_f32(const float *values, size_t count, float floor, uint32_t *places) {
    size_t found = 0;
    for (size_t start = 0; start < count; start += STRETCH) {
        size_t end = LESSER(start + STRETCH, count);
        int32_t any = 0;
        for (size_t i = start; i < end; i++)
            any |= -(int32_t)(values[i] >= floor);
        for (size_t i = start; any && i < end; i++) {
            places[found] = (uint32_t)i;
            found += values[i] >= floor;
        }
    }
    return found;
}

static size_t scan_16(const uint16_t *values, size_t count, int16_t floor, uint32_t *places) {
    size_t found = 0;
    for (size_t start = 0; start < count; start += STRETCH) {
        size_t end = LESSER(start + STRETCH, count);
        uint16_t any = 0;
        for (size_t i = start; i < end; i++)
            any |= nms_ordered_16(values[i]) >= floor;
        for (size_t i = start; any && i < end; i++) {
            places[found] = (uint32_t)i;
            found += nms_ordered_16(values[i]) >= floor;
        }
    }
    return found;
}

static inline uint32_t near_lanes(const nms_block *block, nms_box box, nms_overlap overlap) {
    uint32_t lanes = 0;
#pragma GCC unroll 1 /* unrolled first, the loop would never reach the vectoriser */
    for (unsigned lane = 0; lane < NMS_BLOCK_LANES; lane++) {
        nms_box other = nms_block_get(block, lane);
        lanes |= -(uint32_t)nms_may_overlap(&other, &box) & -(uint32_t)nms_compete(&other, &box, &overlap) &
                 lane_bits[lane];
    }
    return lanes;
}

static uint32_t near(const nms_block *block, const nms_box *box) {
    return near_lanes(block, *box, (nms_overlap){0});
}

static void strike(const nms_block *blocks, uint16_t *standing, size_t count, const nms_box *box,
                   const nms_overlap *overlap) {
    const nms_box kept = *box;
    const nms_overlap rule = *overlap;
    for (size_t i = 0; i < count; i++)
        if (standing[i])
            standing[i] ^= (uint16_t)nms_block_suppressed(
                &blocks[i], near_lanes(&blocks[i], kept, rule) & standing[i], &kept, &rule);
}

const nms_simd nms_simd_portable = {scan_f32, scan_16, near, strike};
