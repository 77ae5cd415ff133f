/* Finds each box's best class by reading every score. Each simd_*.c vectorises these loops for itself. The
 * benchmark row `sweep-score-best-class` gains from it. */
#ifndef KILN_NMS_CPU_BEST_CLASS_LOOPS_H
#define KILN_NMS_CPU_BEST_CLASS_LOOPS_H

#include "kernels/nms/cpu/simd.h"

/* Equals float_of_f16, but has masks in place of branches, so that it vectorises. */
PORTABLE float nms_lanes_widen_f16(uint16_t half) {
    int32_t magnitude = half & 0x7fff;
    uint32_t tiny = -(uint32_t)(magnitude < 0x0400), special = -(uint32_t)(magnitude >= 0x7c00);
    uint32_t shifted = ((uint32_t)magnitude << 13) + (112U << 23) + (special & 112U << 23);
    return float_of_bits((uint32_t)(half & 0x8000) << 16 | (shifted & ~tiny) |
                         (bits_of_float((float)magnitude * 0x1p-24F) & tiny));
}

/* Returns an integer that sorts as the value does. Both zeros get the same one, and NaN the least. */
PORTABLE int32_t nms_lanes_order(int32_t magnitude, int32_t sign_mask, int32_t infinity) {
    int32_t is_nan = -(int32_t)(magnitude > infinity);
    return (((magnitude ^ sign_mask) - sign_mask) & ~is_nan) | (INT32_MIN & is_nan);
}

/* Without an objectness, a 16-bit score is compared by its bits, with no conversion. */
PORTABLE int32_t nms_lanes_score_order(const void *scores, kiln_dtype dtype, int64_t index,
                                       const float *objectness) {
    if (dtype != KILN_F32 && !objectness) {
        int32_t bits = ((const int16_t *)scores)[index];
        return nms_lanes_order(bits & 0x7fff, bits >> 31, dtype == KILN_F16 ? 0x7c00 : 0x7f80);
    }
    float score = dtype == KILN_F16 ? nms_lanes_widen_f16(((const uint16_t *)scores)[index])
                                    : load_float(scores, dtype, index);
    int32_t bits = (int32_t)bits_of_float(objectness ? score * *objectness : score);
    return nms_lanes_order(bits & INT32_MAX, bits >> 31, 0x7f800000);
}

PORTABLE uint32_t nms_lanes_best_in_row(const void *scores, kiln_dtype dtype, int64_t offset,
                                        uint32_t columns, const float *objectness) {
    int32_t greatest = INT32_MIN, last = (int32_t)(columns - 1), best = last;
    for (int32_t column = 0; column <= last; column++) {
        int32_t order = nms_lanes_score_order(scores, dtype, offset + column, objectness);
        greatest = GREATER(greatest, order);
    }
    for (int32_t column = 0; column <= last; column++) {
        int32_t order = nms_lanes_score_order(scores, dtype, offset + column, objectness);
        int32_t offered = column | (INT32_MAX & -(int32_t)(order != greatest));
        best = LESSER(best, offered);
    }
    return (uint32_t)best;
}

PORTABLE void nms_lanes_best_of_type(const nms_image *image, kiln_dtype dtype, uint32_t first, uint32_t count,
                                     const float *restrict objectness, uint32_t *restrict best) {
    const nms_input scores = image->scores;
    const uint32_t columns = image->columns;
    if (!nms_scores_lie_by_class(image)) {
        for (uint32_t box = 0; box < count; box++)
            best[box] = nms_lanes_best_in_row(scores.data, dtype, (first + box) * scores.box_stride, columns,
                                              objectness ? objectness + box : NULL);
        return;
    }
    int32_t greatest[NMS_BEST_CLASS_BOXES];
    for (uint32_t box = 0; box < count; box++) {
        greatest[box] = INT32_MIN;
        best[box] = 0;
    }
    for (uint32_t column = 0; column < columns; column++) {
        const int64_t offset = first + column * scores.column_stride;
        for (int64_t box = 0; box < count; box++) {
            int32_t order =
                nms_lanes_score_order(scores.data, dtype, offset + box, objectness ? objectness + box : NULL);
            uint32_t offered = column & -(uint32_t)(order > greatest[box]);
            best[box] = GREATER(best[box], offered);
            greatest[box] = GREATER(greatest[box], order);
        }
    }
}

PORTABLE void nms_lanes_best_by_type(const nms_image *image, uint32_t first, uint32_t count,
                                     const float *objectness, uint32_t *best) {
    if (image->scores.dtype == KILN_F32)
        nms_lanes_best_of_type(image, KILN_F32, first, count, objectness, best);
    else if (image->scores.dtype == KILN_F16)
        nms_lanes_best_of_type(image, KILN_F16, first, count, objectness, best);
    else
        nms_lanes_best_of_type(image, KILN_BF16, first, count, objectness, best);
}

/* Float64 scores are compared as they are, and no NaN ever wins. */

PORTABLE uint32_t nms_lanes_best_in_f64_row(const double *scores, int32_t columns, double objectness) {
    enum { LANES = 8 };
    double greatest[LANES], most = -INFINITY;
    for (int lane = 0; lane < LANES; lane++)
        greatest[lane] = -INFINITY;
    int32_t column = 0;
    for (; columns - column >= LANES; column += LANES) {
#pragma GCC unroll 1
        for (int lane = 0; lane < LANES; lane++)
            greatest[lane] = nms_greater_f64(scores[column + lane] * objectness, greatest[lane]);
    }
    for (; column < columns; column++)
        most = nms_greater_f64(scores[column] * objectness, most);
    for (int lane = 0; lane < LANES; lane++)
        most = nms_greater_f64(greatest[lane], most);
    int32_t best = columns - 1;
    for (column = 0; column < columns; column++) {
        int32_t offered = column | (INT32_MAX & -(int32_t)(scores[column] * objectness != most));
        best = LESSER(best, offered);
    }
    return (uint32_t)best;
}

PORTABLE void nms_lanes_best_of_f64(const nms_image *image, uint32_t first, uint32_t count,
                                    uint32_t *restrict best) {
    const double *scores = image->scores.data;
    double objectness[NMS_BEST_CLASS_BOXES], greatest[NMS_BEST_CLASS_BOXES], chosen[NMS_BEST_CLASS_BOXES];
    for (uint32_t box = 0; box < count; box++) {
        objectness[box] = image->objectness.data ? nms_load_objectness(image, first + box) : 1;
        greatest[box] = -INFINITY;
        chosen[box] = 0;
    }
    if (!nms_scores_lie_by_class(image)) {
        for (uint32_t box = 0; box < count; box++)
            best[box] = nms_lanes_best_in_f64_row(scores + nms_score_offset(image, first + box, 0),
                                                  (int32_t)image->columns, objectness[box]);
        return;
    }
    /* The classes are taken backwards, so that the lowest of a tie comes last. */
    for (uint32_t column = image->columns; column-- > 0;) {
        const double *line = scores + nms_score_offset(image, first, column), offered = column;
        for (size_t box = 0; box < count; box++) {
            double score = line[box] * objectness[box], most = nms_greater_f64(score, greatest[box]),
                   before = chosen[box];
            chosen[box] = score == most ? offered : before;
            greatest[box] = most;
        }
    }
    for (uint32_t box = 0; box < count; box++)
        best[box] = (uint32_t)chosen[box];
}

/* The caller must not pass narrower scores that a float64 objectness widens. */
PORTABLE void nms_lanes_best_classes(const nms_image *image, uint32_t first, uint32_t count, uint32_t *best) {
    if (image->scores.dtype == KILN_F64) {
        nms_lanes_best_of_f64(image, first, count, best);
        return;
    }
    if (!image->objectness.data) {
        nms_lanes_best_by_type(image, first, count, NULL, best);
        return;
    }
    float objectness[NMS_BEST_CLASS_BOXES];
    for (uint32_t box = 0; box < count; box++)
        objectness[box] = (float)nms_load_objectness(image, first + box);
    nms_lanes_best_by_type(image, first, count, objectness, best);
}

#endif
