/* The entries of an nms_simd that are plain C at every level. Each simd_*.c includes this last, after it has
 * included lane_loops.h and defined scan, near, suppress and coarse_test, TABLE as the table's name, and
 * TARGET as its instruction set's attribute. */
#include "kernels/nms/cpu/best_class_loops.h"

TARGET static size_t scan_f32(const float *values, size_t count, float min_score, uint32_t *places) {
    return scan(values, KILN_F32, count, min_score, places);
}

TARGET static size_t scan_f64(const double *values, size_t count, double min_score, uint32_t *places) {
    return scan(values, KILN_F64, count, min_score, places);
}

TARGET static size_t scan_16(const uint16_t *values, size_t count, int16_t min_score, uint32_t *places) {
    return scan(values, KILN_F16, count, min_score, places);
}

TARGET static void pair(const nms_block *block, uint32_t lanes, const nms_block *other, uint16_t *alive,
                        const nms_overlap *overlap) {
    nms_lanes_pair(suppress, block, lanes, other, alive, overlap);
}

TARGET static inline void suppress_f64(const nms_block *blocks, uint16_t *alive, uint32_t chosen,
                                       const nms_box *box, const nms_overlap *overlap) {
    nms_lanes_suppress_one_by_one(near, nms_does_overlap_f64, blocks, alive, chosen, box, overlap);
}

TARGET static void pair_f64(const nms_block *block, uint32_t lanes, const nms_block *other, uint16_t *alive,
                            const nms_overlap *overlap) {
    nms_lanes_pair(suppress_f64, block, lanes, other, alive, overlap);
}

TARGET static void best_classes(const nms_image *image, uint32_t first, uint32_t count, uint32_t *best) {
    nms_lanes_best_classes(image, first, count, best);
}

TARGET static uint32_t make_boxes(nms_block *block, nms_format format, const nms_overlap *overlap) {
    return nms_lanes_make_boxes(block, format, overlap);
}

TARGET static void quantize(nms_quantized *quantized, const nms_block *blocks, size_t count,
                            uint32_t label_mask) {
    nms_lanes_quantize(quantized, blocks, count, label_mask);
}

const nms_simd TABLE = {scan_f32, scan_f64,     scan_16,  best_classes, near,     suppress,
                        pair,     suppress_f64, pair_f64, make_boxes,   quantize, coarse_test};
