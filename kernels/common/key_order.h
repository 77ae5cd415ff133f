/* The order of 64-bit sort keys that each stand for one element and its value.
 *
 * The bits of `low_mask` hold the inverted element number and, last, a flag. The bits above hold the value,
 * mapped so that integer order is its order. A float32 fits there whole. A float64 loses its last bits: the
 * flag then says whether any was set, and two keys that agree above the mask look their values up. */
#ifndef KILN_KERNELS_KEY_ORDER_H
#define KILN_KERNELS_KEY_ORDER_H

#include "kernels/common/portable.h"

typedef struct key_order {
    double *values; /* float64 values by element; NULL where the keys are in plain integer order */
    uint32_t low_mask;
} key_order;

enum { KEY_HAS_LOST_BITS = 1 };

/* Returns the low_mask for the float64 values of so many elements, at most 2^31. */
PORTABLE uint32_t key_low_mask_for(uint32_t elements) {
    return (uint32_t)(2 * power_of_two_at_least(elements) - 1);
}

PORTABLE uint32_t key_element(const key_order *order, uint64_t key) {
    return (~(uint32_t)key & order->low_mask) >> 1;
}

/* Both zeros map to one integer, and a negative value keeps its trailing zero bits. */
PORTABLE uint64_t key_ordered_bits(double value) {
    const uint64_t sign = UINT64_C(1) << 63, bits = bits_of_double(value);
    return bits & sign ? sign - (bits ^ sign) : sign + bits;
}

/* Stores the value for later comparisons. The key of a NaN is of no use. */
PORTABLE uint64_t key_of_f64(const key_order *order, double value, uint32_t element) {
    const uint64_t bits = key_ordered_bits(value), lost = bits & order->low_mask;
    order->values[element] = value;
    return (bits ^ lost) | (~element << 1 & order->low_mask) | (uint64_t)(lost != 0);
}

/* The next three functions are only for float64 values. */

PORTABLE uint32_t key_lost_bits(const key_order *order, uint64_t key) {
    if (!(key & KEY_HAS_LOST_BITS))
        return 0;
    return (uint32_t)key_ordered_bits(order->values[key_element(order, key)]) & order->low_mask;
}

/* Returns false only where the keys' integer order is sure to be right. */
PORTABLE bool keys_need_lookup(const key_order *order, uint64_t a, uint64_t b) {
    return (a ^ b) <= order->low_mask && ((a | b) & KEY_HAS_LOST_BITS);
}

/* A key without the flag need not belong to any element, so it can serve as a pivot. */
PORTABLE bool key_is_greater_f64(const key_order *order, uint64_t a, uint64_t b) {
    if (__builtin_expect(keys_need_lookup(order, a, b), 0)) {
        const uint32_t lost_a = key_lost_bits(order, a), lost_b = key_lost_bits(order, b);
        if (lost_a != lost_b)
            return lost_a > lost_b;
    }
    return a > b;
}

PORTABLE bool key_is_greater(const key_order *order, uint64_t a, uint64_t b) {
    return order->values ? key_is_greater_f64(order, a, b) : a > b;
}

#endif
