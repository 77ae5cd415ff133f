/* Sums of exponentials, for every kernel on every backend.
 *
 * Logarithms are carried in float64, where thousands of additions do not drift. Only differences between
 * them, which are small wherever they matter, go through float32. */
#ifndef KILN_KERNELS_LOG_SUM_H
#define KILN_KERNELS_LOG_SUM_H

#include "kernels/common/portable.h"

#define LOG_ZERO (-(double)INFINITY)

/* multiply_add is fused only where that is sure to be one instruction. A file that is compiled for such a
 * processor defines KILN_HAVE_FMA. */
#if defined(__aarch64__) && !defined(KILN_HAVE_FMA)
#define KILN_HAVE_FMA
#endif

PORTABLE float multiply_add(float a, float b, float c) {
#if defined(__CUDA_ARCH__) || defined(KILN_HAVE_FMA)
    return fmaf(a, b, c);
#else
    return a * b + c;
#endif
}

/* exp(x) for x <= 0: exactly 1 at 0, 0 below about -87, NaN for NaN. It has no branch, so it vectorises. */
PORTABLE float quick_exp(float x) {
    const float log2_e = 1.44269504F;
#ifdef __CUDA_ARCH__
    float power = x * log2_e;
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(power));
    return power;
#else
    const float rounder = 0x1.8p23F + 127; /* leaves a biased exponent in the lowest bits */
    float rounded = multiply_add(x, log2_e, rounder), rest = multiply_add(x, log2_e, rounder - rounded);
    float sum = multiply_add(0.000153533692F, rest, 0.0013398875F);
    sum = multiply_add(sum, rest, 0.00961843692F);
    sum = multiply_add(sum, rest, 0.0555033237F);
    sum = multiply_add(sum, rest, 0.240226477F);
    sum = multiply_add(sum, rest, 0.693147182F);
    sum = multiply_add(sum, rest, 1.0F) * float_of_bits(bits_of_float(rounded) << 23);
    return float_of_bits(bits_of_float(sum) & (x < -87.0F ? 0 : UINT32_MAX));
#endif
}

/* log1p(x) for x from 0 to 1, to float32's relative accuracy. The polynomial is evaluated by Estrin's scheme
 * for its short latency, since each step of a lattice waits for the one before. */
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
#ifdef __CUDA_ARCH__
    float share = quick_exp(gap > -100.0F ? gap : -100.0F);
#else
    /* GCC would turn a conditional into a branch here, and then not vectorise. */
    float share = float_of_bits(bits_of_float(quick_exp(gap)) & (gap >= -87.0F ? UINT32_MAX : 0));
#endif
    return greater + (double)quick_log1p(share);
}

/* Equals log_add(log_add(a, b), c), in little more than the time of one log_add. */
PORTABLE double log_add_three(double a, double b, double c, bool exact) {
    if (exact)
        return log_add(log_add(a, b, true), c, true);
    double higher = a > b ? a : b, lower = a > b ? b : a, greatest = higher > c ? higher : c;
    float near = -fabsf((float)(higher - c)), far = (float)(lower - greatest);
    float rest = quick_exp(near > -100.0F ? near : -100.0F) + quick_exp(far > -100.0F ? far : -100.0F);
    bool halved = rest > 1.0F;
    return greatest + (double)(quick_log1p(halved ? multiply_add(rest, 0.5F, -0.5F) : rest) +
                               (halved ? 0.693147181F : 0.0F));
}

#endif
