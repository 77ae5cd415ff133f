#include "kernels/conv/cpu/window.h"

#include <stdlib.h>

enum {
    MAX_TILE_SIDE = 56,
    MAX_WINDOW_SIDE = CONV_PANEL,
    FURTHER_PIXELS = 1024, /* what a window holds beyond the lines of its first row */
    /* With fewer channels a vector is mostly empty, and with fewer results a tile costs more to find than to
     * sum. */
    MIN_CHANNELS = 4,
    MIN_TILE_RESULTS = 32,
    MAX_PIXELS_PER_PRODUCT = 2 /* large strides and dilations leave most of a window unread */
};

static const conv_matrix *patches_of(const conv_gemm *gemm) {
    return gemm->is_transposed ? &gemm->left : &gemm->right;
}

/* How far the last tap lies from the first. In dx it lies before it. */
static int64_t reach_of(const conv_matrix *patches, int i) {
    return GREATER(patches->rows.sizes[1 + i] - 1, 0) * patches->rows.steps[i];
}

bool conv_choose_tiling(const conv_pass *pass, conv_tiling *tiling) {
    const conv_problem *problem = pass->problem;
    const conv_axis *axes = problem->axes;
    const int64_t taps = (int64_t)axes[0].taps * axes[1].taps;
    if (pass->result == CONV_RESULT_DB || problem->channels != 1 || problem->filters != 1 ||
        problem->groups < MIN_CHANNELS || taps > CONV_MAX_WINDOW_TAPS)
        return false;
    const conv_gemm first = conv_gemm_of(problem, pass->result, 0, 0);
    const conv_index outputs = patches_of(&first)->columns;
    for (int i = 1; i >= 0; i--) {
        /* No phase of dx reaches further than the kernel's extent over the stride. */
        const int64_t extent =
            (axes[i].taps - INT64_C(1)) * axes[i].dilation / (axes[i].stride / outputs.steps[i]) + 1;
        if (extent > MAX_WINDOW_SIDE)
            return false;
        const int64_t room = i == 1 ? MAX_WINDOW_SIDE - extent : FURTHER_PIXELS / tiling->window[1];
        tiling->counts[i] =
            conv_pieces(outputs.sizes[1 + i], LESSER(room / outputs.steps[i] + 1, MAX_TILE_SIDE));
        tiling->sides[i] = conv_pieces(outputs.sizes[1 + i], tiling->counts[i]);
        tiling->window[i] = (tiling->sides[i] - 1) * outputs.steps[i] + extent;
    }
    const int64_t area = tiling->sides[0] * tiling->sides[1];
    return area * problem->groups >= MIN_TILE_RESULTS &&
           tiling->window[0] * tiling->window[1] <= MAX_PIXELS_PER_PRODUCT * taps * area;
}

static void list_tap_offsets(const conv_matrix *patches, int64_t line_pixels, int64_t *offsets) {
    const conv_index *taps = &patches->rows;
    const int64_t first = -LESSER(reach_of(patches, 0), 0) * line_pixels - LESSER(reach_of(patches, 1), 0);
    memset(offsets, 0, (size_t)conv_padded_taps(conv_index_size(taps)) * sizeof *offsets);
    for (int64_t down = 0; down < taps->sizes[1]; down++)
        for (int64_t across = 0; across < taps->sizes[2]; across++)
            *offsets++ = first + down * taps->steps[0] * line_pixels + across * taps->steps[1];
}

bool conv_find_tile(const conv_pass *pass, const conv_tiling *tiling, const conv_gemm *gemm, int64_t index,
                    conv_range channels, char *pixels, conv_tile *at) {
    const conv_matrix *patches = patches_of(gemm);
    const conv_index *outputs = &patches->columns;
    const int64_t *counts = tiling->counts;
    at->patches = *patches;
    at->channels = channels;
    at->sides[0] = conv_piece(outputs->sizes[1], tiling->sides[0], index / counts[1] % counts[0]);
    at->sides[1] = conv_piece(outputs->sizes[2], tiling->sides[1], index % counts[1]);
    at->image = index / counts[1] / counts[0];
    at->line_bytes = tiling->window[1] * conv_pixel_bytes(pass);
    at->lines = 0;
    at->window = (conv_window){.real = pass->real,
                               .pixels = pixels,
                               .channels = channels.count,
                               .outputs = at->sides[1].count,
                               .step = outputs->steps[1],
                               .taps = conv_index_size(&patches->rows),
                               .tap_offsets = at->tap_offsets};
    list_tap_offsets(patches, tiling->window[1], at->tap_offsets);
    return at->sides[0].count > 0 && at->sides[1].count > 0;
}

conv_window conv_window_for(const conv_pass *pass, conv_tile *at, int64_t row) {
    const conv_matrix *patches = &at->patches;
    const int64_t *steps = patches->columns.steps;
    const int64_t width = (at->sides[1].count - 1) * steps[1] + labs(reach_of(patches, 1)) + 1;
    conv_matrix line = *patches;
    line.rows = conv_plain_index(1, 0, pass->problem->groups);
    line.columns = (conv_index){0, at->image, {1, 1, width}, {1, 1}};
    line.padded = true;
    for (int i = 0; i < 2; i++)
        line.origin[i] += at->sides[i].first * steps[i] + LESSER(reach_of(patches, i), 0);
    for (line.origin[0] += at->lines; at->lines <= row * steps[0] + labs(reach_of(patches, 0));
         at->lines++, line.origin[0]++) {
        char *pixels = at->window.pixels + at->lines * at->line_bytes;
        memset(pixels, 0, (size_t)(width * conv_pixel_bytes(pass)));
        conv_pack(pass->simd, &line, at->channels, (conv_range){0, width}, conv_pixels(pixels, pass->real));
    }
    conv_window window = at->window;
    window.pixels += row * steps[0] * at->line_bytes;
    return window;
}

conv_range conv_outputs_in(const conv_tile *at, int64_t row) {
    const int64_t *sizes = at->patches.columns.sizes;
    return (conv_range){(at->image * sizes[1] + at->sides[0].first + row) * sizes[2] + at->sides[1].first,
                        at->sides[1].count};
}
