/* Loops over the lanes of a block, in plain C that compilers vectorise. Each simd_*.c inlines them. */
#ifndef KILN_NMS_CPU_LANE_LOOPS_H
#define KILN_NMS_CPU_LANE_LOOPS_H

#include "kernels/nms/cpu/simd.h"

/* The lane loops are kept rolled: unrolled first, they would never reach the vectoriser. */

/* The lanes' bits come from a table, since not every instruction set can shift lanes by different amounts. */
static const uint32_t nms_lane_bits[NMS_BLOCK_LANES] = {
    0x1, 0x2, 0x4, 0x8, 0x10, 0x20, 0x40, 0x80, 0x100, 0x200, 0x400, 0x800, 0x1000, 0x2000, 0x4000, 0x8000};

PORTABLE void nms_lanes_find_corners(float *restrict place, float *restrict side, nms_format format) {
    if (format == NMS_XYWH) {
#pragma GCC unroll 1
        for (unsigned lane = 0; lane < NMS_BLOCK_LANES; lane++)
            side[lane] += place[lane];
    }
    if (format != NMS_CXCYWH)
        return;
#pragma GCC unroll 1
    for (unsigned lane = 0; lane < NMS_BLOCK_LANES; lane++) {
        float centre = place[lane], half = side[lane] * 0.5F;
        place[lane] = centre - half;
        side[lane] = centre + half;
    }
}

/* Equals nms_make_box for each lane, with masks in place of branches. */
PORTABLE uint32_t nms_lanes_make_boxes(nms_block *block, nms_format format, const nms_overlap *overlap) {
    const float share = overlap->share, least_area = overlap->threshold < 1.0F ? 0.0F : INFINITY;
    uint32_t invalid = 0;
    nms_lanes_find_corners(block->x1, block->x2, format);
    nms_lanes_find_corners(block->y1, block->y2, format);
#pragma GCC unroll 1
    for (unsigned lane = 0; lane < NMS_BLOCK_LANES; lane++) {
        float xa = block->x1[lane], ya = block->y1[lane], xb = block->x2[lane], yb = block->y2[lane];
        nms_box box = {
            nms_lesser(xa, xb), nms_lesser(ya, yb), nms_greater(xa, xb), nms_greater(ya, yb), 0, 0};
        float area = nms_area(&box), bound = area * share;
        uint32_t normal = -(uint32_t)(bound >= NMS_SAFELY_NORMAL);
        uint32_t active = -(uint32_t)(area > least_area) & -(uint32_t)(area < INFINITY);
        block->x1[lane] = box.x1;
        block->y1[lane] = box.y1;
        block->x2[lane] = box.x2;
        block->y2[lane] = box.y2;
        block->bound[lane] =
            float_of_bits((bits_of_float(bound) & normal & active) | (bits_of_float(INFINITY) & ~active));
        invalid |= (-(uint32_t)isunordered(xa, xb) | -(uint32_t)isunordered(ya, yb)) & nms_lane_bits[lane];
    }
    return ~invalid;
}

/* An nms_suppress_function whose exact test takes one lane at a time. Both tests are inlined where they can
 * be. */
PORTABLE void nms_lanes_suppress_one_by_one(uint32_t (*near)(const nms_block *, const nms_box *),
                                            bool (*does_overlap)(const nms_box *, const nms_box *,
                                                                 const nms_overlap *),
                                            const nms_block *blocks, uint16_t *alive, uint32_t chosen,
                                            const nms_box *box, const nms_overlap *overlap) {
    for (; chosen; chosen &= chosen - 1) {
        int i = __builtin_ctz(chosen);
        uint32_t suppressed = 0;
        for (uint32_t lanes = alive[i] ? near(&blocks[i], box) & alive[i] : 0; lanes; lanes &= lanes - 1) {
            unsigned lane = (unsigned)__builtin_ctz(lanes);
            nms_box other = nms_block_get(&blocks[i], lane);
            if (nms_compete(box, &other, overlap))
                suppressed |= (uint32_t)does_overlap(box, &other, overlap) << lane;
        }
        alive[i] ^= (uint16_t)suppressed;
    }
}

/* With `suppress` inlined, the other block stays in registers. */
PORTABLE void nms_lanes_pair(nms_suppress_function *suppress, const nms_block *block, uint32_t lanes,
                             const nms_block *other, uint16_t *alive, const nms_overlap *overlap) {
    for (; lanes; lanes &= lanes - 1) {
        unsigned lane = (unsigned)__builtin_ctz(lanes);
        nms_box box = nms_block_get(block, lane);
        suppress(other, &alive[lane], 1, &box, overlap);
    }
}

/* Spreads the cells over the range of the boxes' centres. Only the speed depends on this choice. */
PORTABLE nms_quantizer nms_lanes_fit_quantizer(const nms_block *blocks, size_t count, bool along_x) {
    int32_t least = INT32_MAX, greatest = INT32_MIN;
    for (const nms_block *block = blocks; block < blocks + count; block++) {
        const float *from = along_x ? block->x1 : block->y1, *to = along_x ? block->x2 : block->y2;
#pragma GCC unroll 1
        for (unsigned lane = 0; lane < NMS_BLOCK_LANES; lane++) {
            int32_t twice = nms_ordered_32((int32_t)bits_of_float(from[lane] + to[lane]));
            int32_t active = -(int32_t)(block->bound[lane] < INFINITY);
            int32_t low = (twice & active) | (INT32_MAX & ~active),
                    high = (twice & active) | (INT32_MIN & ~active);
            least = LESSER(least, low);
            greatest = GREATER(greatest, high);
        }
    }
    float start = 0.5F * float_of_bits((uint32_t)nms_ordered_32(least));
    float end = 0.5F * float_of_bits((uint32_t)nms_ordered_32(greatest));
    float density = NMS_LAST_CELL / (end - start);
    return density > 0 && density < INFINITY ? (nms_quantizer){start, density} : (nms_quantizer){0, 1};
}

PORTABLE void nms_lanes_quantize(nms_quantized *restrict quantized, const nms_block *restrict blocks,
                                 size_t count, uint32_t label_mask) {
    const nms_quantizer across = quantized->across = nms_lanes_fit_quantizer(blocks, count, true);
    const nms_quantizer down = quantized->down = nms_lanes_fit_quantizer(blocks, count, false);
    for (size_t i = 0; i < count; i++) {
        const nms_block *block = &blocks[i];
        size_t first = i * NMS_BLOCK_LANES;
#pragma GCC unroll 1
        for (unsigned lane = 0; lane < NMS_BLOCK_LANES; lane++) {
            quantized->x1[first + lane] = nms_cell(across, block->x1[lane]);
            quantized->y1[first + lane] = nms_cell(down, block->y1[lane]);
            quantized->x2[first + lane] = nms_cell(across, block->x2[lane]);
            quantized->y2[first + lane] = nms_cell(down, block->y2[lane]);
            quantized->label[first + lane] = (int8_t)(block->label[lane] & label_mask);
        }
    }
}

#endif
