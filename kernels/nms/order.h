/* The order of candidates, and the thresholds on their scores.
 *
 * A candidate is one key of key_order.h, whose element is box * columns + column, and NMS takes the greatest
 * first. Keys are unique within an image, and never 0. With a float32 score, the key's flag remembers a score
 * of -0, which sorts as +0. */
#ifndef KILN_NMS_ORDER_H
#define KILN_NMS_ORDER_H

#include "kernels/common/key_order.h"

PORTABLE uint32_t nms_ordered_bits(float value) {
    uint32_t bits = bits_of_float(value);
    return bits & 0x80000000U ? ~bits : bits | 0x80000000U;
}

PORTABLE uint64_t nms_key_of_f32(float score, uint32_t element) {
    uint32_t negative_zero = bits_of_float(score) == 0x80000000U;
    return (uint64_t)nms_ordered_bits(negative_zero ? 0.0F : score) << 32 | ~element << 1 | negative_zero;
}

PORTABLE float nms_score_of_f32_key(uint64_t key) {
    uint32_t ordered = (uint32_t)(key >> 32);
    return float_of_bits(ordered & 0x80000000U ? (ordered & 0x7fffffffU) | (uint32_t)key << 31 : ~ordered);
}

/* Where a score may be of either type it is carried as a double, which holds a float32 exactly. */

PORTABLE uint64_t nms_key(const key_order *order, double score, uint32_t element) {
    return order->values ? key_of_f64(order, score, element) : nms_key_of_f32((float)score, element);
}

PORTABLE double nms_key_score(const key_order *order, uint64_t key) {
    return order->values ? order->values[key_element(order, key)] : (double)nms_score_of_f32_key(key);
}

/* Rounds to the scores' type. A product or a difference of two float32 values comes out as it would in
 * float32. */
PORTABLE double nms_as_score(const key_order *order, double value) {
    return order->values ? value : (double)(float)value;
}

/* Returns the least score that passes `score > threshold`, or NaN, which no score reaches, for +inf. With
 * such a min_score, "no threshold" is simply -inf. */
PORTABLE double nms_min_score_above(const key_order *order, double threshold) {
    threshold = nms_as_score(order, threshold);
    if (threshold == INFINITY)
        return NAN;
    return order->values ? nextafter(threshold, (double)INFINITY)
                         : (double)nextafterf((float)threshold, INFINITY);
}

#endif
