/* The steps of the walk that differ for rotated boxes and for other measures of overlap. */
#include "kernels/nms/cpu/lane_loops.h"
#include "kernels/nms/cpu/stages.h"

bool nms_cpu_load_variant(const nms_image *image, nms_place place, nms_box *box) {
    float given[5];
    nms_load_box(image, place.box, place.column, given);
    given[4] = nms_load_angle(image, place.box, place.column);
    return nms_make_variant_box(given, nms_box_place(image, place.box, place.column), image->format,
                                &image->overlap, box);
}

static inline void strike(const nms_block *blocks, uint16_t *standing, uint32_t chosen, const nms_box *box,
                          const nms_overlap *overlap) {
    for (; chosen; chosen &= chosen - 1) {
        int i = __builtin_ctz(chosen);
        for (uint32_t near = standing[i] ? nms_simd_portable.near(&blocks[i], box) & standing[i] : 0; near;
             near &= near - 1) {
            unsigned lane = (unsigned)__builtin_ctz(near);
            nms_box other = nms_block_get(&blocks[i], lane);
            if (nms_compete(box, &other, overlap) && nms_variant_does_overlap(box, &other, overlap))
                standing[i] ^= (uint16_t)(1U << lane);
        }
    }
}

static void pair(const nms_block *block, uint32_t lanes, const nms_block *other, uint16_t *standing,
                 const nms_overlap *overlap) {
    nms_lanes_pair(strike, block, lanes, other, standing, overlap);
}

nms_simd nms_simd_for_variants(const nms_simd *plain) {
    nms_simd loops = *plain;
    loops.strike = strike;
    loops.pair = pair;
    return loops;
}
