/* A convolution's pass on the GPU, and its launchers. Each pass is a matrix product whose left factor is
 * gathered from x or dy as it is needed:
 *
 *   pass     rows                          depth                          columns
 *   y        pixels of y                   channels and taps              filters
 *   dx       pixels of x, of one phase     filters, and that phase's taps  channels
 *   dw, db   channels and taps, and ones   pixels of y, in splits          filters
 *
 * A phase is the pixels that leave one remainder by the stride. They meet the same taps, so none is wasted.
 * Where the channels are too few to fill a tile, as in a network's first layer, the phases are joined: they
 * are further columns, and share what is gathered. */
#ifndef KILN_CONV_CUDA_WORK_H
#define KILN_CONV_CUDA_WORK_H

#include "kernels/common/cuda/part.h"
#include "kernels/conv/problem.h"

typedef enum conv_pass { CONV_PASS_Y, CONV_PASS_DX, CONV_PASS_DW, CONV_PASS_JOINED_DX } conv_pass;

/* How the factors are loaded: as halves for tensor cores, as float32, or each from a type of its own. */
typedef enum conv_mode { CONV_HALVES, CONV_SINGLES, CONV_MIXED } conv_mode;

/* Rows and columns of a block. The order of a sum is the same in all, and so is every result. */
#define CONV_TILES(TILE) TILE(64, 64) TILE(128, 64) TILE(64, 32) TILE(128, 16) TILE(128, 8)

enum { CONV_JOINED_ROWS = 128, CONV_JOINED_COLUMNS = 16 };

enum { CONV_THREADS = 128, CONV_SPLIT_GRAIN = 32, CONV_SUMS_PER_BLOCK = 32 };

typedef struct conv_work {
    conv_problem problem;
    conv_pass pass;
    conv_mode mode;
    uint32_t tile_rows, tile_columns;
    uint32_t rows, columns; /* the most that any part has */
    uint32_t parts;         /* phases or splits */
    uint32_t split_depth;
    float *partials; /* dw: [splits, groups, filters, rows] */
} conv_work;

/* Where a stamp leaves the GPU's time, in nanoseconds. */
typedef struct conv_stamp {
    uint64_t *time_ns;
} conv_stamp;

PORTABLE uint32_t conv_phases(const conv_axis *axis) {
    return (uint32_t)LESSER(axis->stride, axis->input);
}

PORTABLE int32_t conv_joined_rows(const conv_axis *axis) {
    return (axis->input + axis->padding % axis->stride + axis->stride - 1) / axis->stride;
}

#ifdef __cplusplus
extern "C" {
#endif

gpu_launcher conv_launch_by_rows, conv_launch_joined, conv_launch_by_depth, conv_launch_sum_splits,
    conv_launch_stamp;

#ifdef __cplusplus
}
#endif

#endif
