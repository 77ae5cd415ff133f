/* Sums of exponentials, for every kernel on every backend.
 *
 * Logarithms are carried in float64, where thousands of additions do not drift. Only differences between
 * them, which are small wherever they matter, go through float32. */
#ifndef KILN_KERNELS_LOG_SUM_H
#define KILN_KERNELS_LOG_SUM_H

#include "kernels/common/portable.h"

#include <math.h>

#define LOG_ZERO (-(double)INFINITY)

/* Fused where that is sure to be one instruction. */
PORTABLE float multiply_add(float a, float b, float c) {
#ifdef __CUDA_ARCH__
    return fmaf(a, b, c);
#else
    return a * b + c;
#endif
}

/* For x up to 0. Exactly 1 at 0, and 0 below about -87; NaN stays NaN. Has no branch, so that it vectorises.
 */
PORTABLE float quick_exp(float x) {
    float power = x * 1.44269504F;
#ifdef __CUDA_ARCH__
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(power));
    return power;
#else
    const float rounder = 0x1.8p23F;
    float rounded = power + rounder, rest = power - (rounded - rounder);
    float sum = 0.000153533692F;
    sum = sum * rest + 0.0013398875F;
    sum = sum * rest + 0.00961843692F;
    sum = sum * rest + 0.0555033237F;
    sum = sum * rest + 0.240226477F;
    sum = sum * rest + 0.693147182F;
    sum = (sum * rest + 1.0F) * float_of_bits((bits_of_float(rounded) + 127) << 23);
    return float_of_bits(bits_of_float(sum) & (power < -126.0F ? 0 : UINT32_MAX));
#endif
}

/* For x from 0 to 1, to float32's relative accuracy. Summed in pairs, since a lattice waits for each result.
 */
PORTABLE float quick_log1p(float x) {
    float square = x * x;
    float low = multiply_add(multiply_add(0.191536531F, x, -0.248571634F), square,
                             multiply_add(0.33321324F, x, -0.499996483F));
    float high = multiply_add(multiply_add(0.00536481664F, x, -0.0300657637F), square,
                              multiply_add(0.0792044923F, x, -0.137537986F));
    return multiply_add(multiply_add(high, square * square, low), square, x);
}

/* log(exp(a) + exp(b)), for numbers and LOG_ZERO. `exact` is for float64 input. */
PORTABLE double log_add(double a, double b, bool exact) {
    double greater = a > b ? a : b;
    /* The gap between two LOG_ZEROs is NaN, which the comparisons turn into no share at all. */
    if (exact) {
        double gap = -fabs(a - b);
        return greater + log1p(exp(gap > -800.0 ? gap : -800.0));
    }
    float gap = -fabsf((float)(a - b));
    return greater + (double)quick_log1p(quick_exp(gap > -100.0F ? gap : -100.0F));
}

#endif
