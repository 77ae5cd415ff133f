/* The inner loops of the convolutions, for each CPU level. */
#ifndef KILN_CONV_CPU_SIMD_H
#define KILN_CONV_CPU_SIMD_H

#include "kernels/common/casts.h"

enum {
    CONV_PANEL = 128, /* the most rows, or columns, that are taken at once */
    CONV_TILE_ROWS = 96,
    CONV_MAX_LANES = 16,
    /* These are no powers of two, so that a column spreads over the cache's sets. */
    CONV_PITCH = CONV_PANEL + 16,
    CONV_SUMS_PITCH = CONV_PANEL + 8
};

/* Products are `real`, which is f32 or f64. An f64 tensor needs f64. */
PORTABLE int64_t conv_real_size(kiln_dtype real) {
    return real == KILN_F64 ? sizeof(double) : sizeof(float);
}

/* Elements that are evenly spaced along two axes. */
typedef struct conv_block {
    void *data;
    kiln_dtype dtype;
    int64_t strides[2];
} conv_block;

/* An element's offset is the sum of its row's and its column's. */
typedef struct conv_offsets {
    int64_t rows[CONV_PANEL], columns[CONV_PANEL];
} conv_offsets;

/* Each panel has rows of CONV_PITCH elements, and starts on a cache line. */
typedef struct conv_panels {
    kiln_dtype real;
    const char *left; /* a panel, or a tensor of reals */
    const conv_offsets *left_offsets;
    const char *right; /* CONV_PANEL rows. Zeros follow its columns, up to a whole vector. */
    const char *mask;  /* NULL, or like `right`: no bits where a product is left out, and all elsewhere */
} conv_panels;

typedef struct conv_sums {
    _Alignas(64) double at[CONV_TILE_ROWS][CONV_SUMS_PITCH];
} conv_sums;

enum { CONV_WINDOW_CHANNELS = 32, CONV_TAPS_AT_ONCE = 9 };

typedef double conv_pixel_sums[CONV_WINDOW_CHANNELS];

/* What one row of a depthwise layer's outputs reads. Each pixel has CONV_WINDOW_CHANNELS reals, and starts on
 * a cache line. Output i meets, at tap t, the pixel i * step + tap_offsets[t]. */
typedef struct conv_window {
    kiln_dtype real;
    char *pixels;
    int64_t channels, outputs, step, taps;
    const int64_t *tap_offsets; /* zeros follow, up to a multiple of CONV_TAPS_AT_ONCE */
} conv_window;

/* At most CONV_PANEL products are summed in their own type, so the error does not grow with the length of
 * a reduction. */
typedef struct conv_simd {
    /* Converts too. One of the two blocks holds reals or sums. */
    void (*copy)(const conv_block *to, const conv_block *from, int64_t rows, int64_t columns);

    /* Adds the product of the panels to the sums. */
    void (*multiply)(const conv_panels *panels, int64_t rows, int64_t columns, int64_t depth,
                     conv_sums *sums);

    /* `weights` has a pixel for each tap. Sets a sum for each output. */
    void (*convolve)(const conv_window *window, const char *weights, const conv_pixel_sums bias,
                     conv_pixel_sums *sums);

    /* `dy` has a pixel for each output. Adds to a sum for each of the tap offsets. */
    void (*correlate)(const conv_window *window, const char *dy, conv_pixel_sums *sums);
} conv_simd;

extern const conv_simd conv_simd_portable, conv_simd_avx2, conv_simd_avx512;

#endif
