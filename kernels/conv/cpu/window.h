/* Cuts a depthwise layer's outputs into tiles, and copies the pixels that a tile reads into a window. There
 * the channels are innermost, so that one vector serves several groups. */
#ifndef KILN_CONV_CPU_WINDOW_H
#define KILN_CONV_CPU_WINDOW_H

#include "kernels/conv/cpu/pass.h"

enum { CONV_MAX_WINDOW_TAPS = 114 * CONV_TAPS_AT_ONCE }; /* enough for 32 x 32 */

/* The first of each pair is for the vertical axis, and the second for the horizontal one. */
typedef struct conv_tiling {
    int64_t sides[2], counts[2]; /* a tile's size, and their number in an image */
    int64_t window[2];           /* the size of the largest window */
} conv_tiling;

typedef struct conv_tile {
    conv_matrix patches;
    conv_range channels, sides[2];
    int64_t image, line_bytes, lines; /* the window has that many lines so far */
    conv_window window;
    int64_t tap_offsets[CONV_MAX_WINDOW_TAPS];
} conv_tile;

static inline int64_t conv_pixel_bytes(const conv_pass *pass) {
    return CONV_WINDOW_CHANNELS * conv_real_size(pass->real);
}

/* Rounds up to the number of taps that are summed at once. */
static inline int64_t conv_padded_taps(int64_t taps) {
    return conv_pieces(taps, CONV_TAPS_AT_ONCE) * CONV_TAPS_AT_ONCE;
}

/* An array of pixels, as a block with a row for each channel and a column for each pixel. */
static inline conv_block conv_pixels(void *data, kiln_dtype dtype) {
    return (conv_block){data, dtype, {1, CONV_WINDOW_CHANNELS}};
}

/* Returns false if the layer is better left to GEMMs. */
bool conv_choose_tiling(const conv_pass *pass, conv_tiling *tiling);

/* `index` counts through the tiles of all images, and `pixels` is room for a window. Returns false if the
 * phase that `gemm` is for has no such tile. */
bool conv_find_tile(const conv_pass *pass, const conv_tiling *tiling, const conv_gemm *gemm, int64_t index,
                    conv_range channels, char *pixels, conv_tile *at);

/* Takes the tile's rows in order, and copies each one's lines just before they are read. */
conv_window conv_window_for(const conv_pass *pass, conv_tile *at, int64_t row);

/* The outputs of one of the tile's rows, as columns of its patches. */
conv_range conv_outputs_in(const conv_tile *at, int64_t row);

#endif
