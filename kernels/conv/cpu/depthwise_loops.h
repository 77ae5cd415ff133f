/* One row of a depthwise layer for one CPU level, with a channel in each lane. */
#ifndef KILN_CONV_CPU_DEPTHWISE_LOOPS_H
#define KILN_CONV_CPU_DEPTHWISE_LOOPS_H

#include "kernels/conv/cpu/vectors.h"

enum { OUTPUTS_AT_ONCE = 7 };

VECTOR reals load_pixel(kiln_dtype real, const char *pixels, int64_t pixel, int64_t channel) {
    return load_reals(real, pixels, pixel * CONV_WINDOW_CHANNELS + channel);
}

/* A phase of dx may meet no tap, and its sums must still be set. */
VECTOR void convolve_outputs(conv_window window, const char *weights, const double *bias, int64_t first,
                             int count, conv_pixel_sums *sums) {
    const kiln_dtype real = window.real;
    for (int64_t channel = 0; channel < window.channels; channel += lanes_of(real))
        for (int64_t start = 0; start == 0 || start < window.taps; start += CONV_PANEL) {
            reals totals[OUTPUTS_AT_ONCE] = {0};
            for (int64_t tap = start; tap < LESSER(start + CONV_PANEL, window.taps); tap++) {
                const reals weight = load_pixel(real, weights, tap, channel);
#pragma GCC unroll 7
                for (int i = 0; i < count; i++)
                    totals[i] = add_products(real, totals[i], weight,
                                             load_pixel(real, window.pixels,
                                                        (first + i) * window.step + window.tap_offsets[tap],
                                                        channel));
            }
#pragma GCC unroll 7
            for (int i = 0; i < count; i++)
                add_to_sums(real, &sums[first + i][channel], (start == 0 ? bias : sums[first + i]) + channel,
                            totals[i]);
        }
}

/* The last outputs overlap those before them. */
VECTOR void convolve_in(kiln_dtype real, conv_window window, const char *weights, const double *bias,
                        conv_pixel_sums *sums) {
    window.real = real;
    if (window.outputs < OUTPUTS_AT_ONCE)
        for (int64_t first = 0; first < window.outputs; first++)
            convolve_outputs(window, weights, bias, first, 1, sums);
    else
        for (int64_t first = 0; first < window.outputs; first += OUTPUTS_AT_ONCE)
            convolve_outputs(window, weights, bias, LESSER(first, window.outputs - OUTPUTS_AT_ONCE),
                             OUTPUTS_AT_ONCE, sums);
}

LEVEL static void convolve(const conv_window *window, const char *weights, const conv_pixel_sums bias,
                           conv_pixel_sums *sums) {
    if (window->real == KILN_F64)
        convolve_in(KILN_F64, *window, weights, bias, sums);
    else
        convolve_in(KILN_F32, *window, weights, bias, sums);
}

VECTOR void correlate_in(kiln_dtype real, conv_window window, const char *dy, conv_pixel_sums *sums) {
    for (int64_t first = 0; first < window.taps; first += CONV_TAPS_AT_ONCE)
        for (int64_t channel = 0; channel < window.channels; channel += lanes_of(real)) {
            reals totals[CONV_TAPS_AT_ONCE] = {0};
            for (int64_t output = 0; output < window.outputs; output++) {
                const reals slope = load_pixel(real, dy, output, channel);
#pragma GCC unroll 9
                for (int i = 0; i < CONV_TAPS_AT_ONCE; i++)
                    totals[i] = add_products(real, totals[i], slope,
                                             load_pixel(real, window.pixels,
                                                        output * window.step + window.tap_offsets[first + i],
                                                        channel));
            }
#pragma GCC unroll 9
            for (int i = 0; i < CONV_TAPS_AT_ONCE; i++)
                add_to_sums(real, &sums[first + i][channel], &sums[first + i][channel], totals[i]);
        }
}

LEVEL static void correlate(const conv_window *window, const char *dy, conv_pixel_sums *sums) {
    if (window->real == KILN_F64)
        correlate_in(KILN_F64, *window, dy, sums);
    else
        correlate_in(KILN_F32, *window, dy, sums);
}

#endif
