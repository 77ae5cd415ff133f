/* A convolution's pass on the GPU, and its launchers. Each pass is a GEMM, whose left operand is taken from
 * x or dy as it is needed. Rows, depth and columns are the GEMM's M, K and N:
 *
 *   pass     rows                          depth                           columns
 *   y        pixels of y                   channels and taps               filters
 *   dx       pixels of x, of one phase     filters, and that phase's taps  channels
 *   dw, db   channels and taps, and ones   pixels of y, in splits          filters
 *
 * A phase is the pixels that leave one remainder by the stride. They all meet the same taps. */
#ifndef KILN_CONV_CUDA_WORK_H
#define KILN_CONV_CUDA_WORK_H

#include "kernels/common/cuda/part.h"
#include "kernels/common/report.h"
#include "kernels/conv/cuda/view.h"

typedef enum conv_pass { CONV_PASS_Y, CONV_PASS_DX, CONV_PASS_DW } conv_pass;

typedef enum conv_algorithm {
    /* The operands are read from the tensors as they lie, a value at a time. */
    CONV_IMPLICIT_GEMM,
    /* Both operands are first copied so that a pack of 16 bytes holds neighbours along the depth's outer
     * axis: channels for y, filters for dx, images for dw. The problem then counts that axis in packs. */
    CONV_PACKED_GEMM,
    /* dx of too few channels to fill a tile, as in a first layer. All phases are columns of one GEMM. */
    CONV_DGRAD_SMALL_C,
    /* A group has few columns, and few taps for each. The operands go straight to registers. */
    CONV_DEPTHWISE,
    /* A group is one channel and one filter, and the channels lie side by side. */
    CONV_DEPTHWISE_LAST,
    /* The same, for the usual kernels at stride 1. For y and dx a row is a run of pixels. */
    CONV_DEPTHWISE_SLIDING
} conv_algorithm;

/* How the operands are loaded: as halves or as TF32 for tensor cores, as float32, as float64, or each from a
 * type of its own into float32 or float64. */
typedef enum conv_mode {
    CONV_HALVES,
    CONV_TF32, /* only the packed GEMM has it */
    CONV_SINGLES,
    CONV_DOUBLES,
    CONV_MIXED_SINGLES,
    CONV_MIXED_DOUBLES
} conv_mode;

#define CONV_IS_MIXED(mode) ((mode) == CONV_MIXED_SINGLES || (mode) == CONV_MIXED_DOUBLES)
#define CONV_USES_TENSOR_CORES(mode) ((mode) == CONV_HALVES || (mode) == CONV_TF32)
#define CONV_IS_FLOAT64(mode) ((mode) == CONV_DOUBLES || (mode) == CONV_MIXED_DOUBLES)

/* Rows and columns of a block. The order of a sum is the same in all of a list, and so is every result. */
#define CONV_IMPLICIT_GEMM_TILES(TILE) TILE(64, 64) TILE(128, 64) TILE(64, 32) TILE(128, 16) TILE(128, 8)
#define CONV_DOUBLE_TILES(TILE) TILE(64, 64) TILE(128, 16)
#define CONV_PACKED_TILES(TILE) TILE(96, 64) TILE(128, 64) TILE(160, 64) TILE(128, 32) TILE(192, 16)

enum {
    CONV_THREADS = 128,
    CONV_WIDEST_TILE = 64,
    CONV_SPLIT_GRAIN = 32,
    CONV_PACK_BYTES = 16,
    CONV_SIMPLE_THREADS = 256,
    CONV_SWEPT_VALUES = 16 * CONV_SIMPLE_THREADS, /* by a block that searches, or adds the bias */
    CONV_MAX_COPY_BYTES = 256 << 20               /* of a pass */
};

enum { CONV_DGRAD_SMALL_C_COLUMNS = 16, CONV_STRIPS_PER_BLOCK = 32 };

enum {
    CONV_DEPTHWISE_COLUMNS = 4,
    CONV_MAX_DEPTHWISE_TAPS = CONV_THREADS,
    CONV_DEPTHWISE_PIXEL_ROWS = 512,
    CONV_DEPTHWISE_TAP_ROWS = 10
};

enum {
    CONV_CHANNELS_PER_THREAD = 4,
    CONV_CHANNELS_PER_BLOCK = 32,
    CONV_MAX_DEPTHWISE_LAST_TAPS = 169,
    CONV_DEPTHWISE_LAST_PIXEL_ROWS = 128,
    CONV_PIXEL_RUN = 7, /* divides the sides of most networks' layers */
    CONV_PIXEL_RUNS_PER_BLOCK = 32,
    CONV_MAX_SLIDING_TAPS = 7
};

/* The kernels of dx multiply by zeros that are no terms of it: those around dy, and in dgrad_small_c those
 * around the weights too. An inf or NaN makes NaN of them. So a thread that has summed a NaN writes `value`
 * to `word`, which makes a last step sum such entries again. The word is the host's count of the steps, or
 * for a whole job a flag in the workspace. */
typedef struct conv_redo_trigger {
    unsigned *word; /* NULL but for dx */
    unsigned value;
} conv_redo_trigger;

/* No launch is spent on clearing that flag beforehand, since a needless redo changes no result. The redo's
 * blocks count themselves in its low bits, and the last one clears it. */
enum { CONV_REDO_FLAG = 0x6b1d7400, CONV_FLAGGED_REDO_BLOCKS = 1024 };

typedef struct conv_work {
    conv_problem problem;
    conv_pass pass;
    conv_algorithm algorithm;
    conv_mode mode;
    uint32_t tile_rows, tile_columns;
    uint32_t rows, columns; /* the most that any part has. In dgrad_small_c a row is a strip. */
    uint32_t parts;         /* phases or splits */
    uint32_t split_depth;   /* 0 but for dw */
    void *partials;         /* dw: [splits, groups, filters, rows], in the type of the sums */
    const void *copies;     /* packed: where they start. They span less than 4 GiB. */
    conv_redo_trigger trigger;
} conv_work;

/* The step that sums the NaN entries of dx again, a thread to an entry. */
typedef struct conv_redo {
    conv_work work;  /* as for the implicit GEMM */
    bool edges_only; /* the first sum was right wherever every tap lies within dy */
    unsigned *flag;  /* of a whole job; else NULL */
} conv_redo;

/* One tensor's packed copy. Each group starts a new pack, and zeros fill its last. */
typedef struct conv_copy {
    strided from;
    void *to;
    uint32_t shape[4], strides[4], count; /* in packs */
    uint32_t axis, values_per_group, packs_per_group;
    bool is_channels_last; /* of `from` */
    bool rounds_to_tf32;
} conv_copy;

typedef struct conv_packing {
    conv_copy copies[4];
    uint32_t count;
} conv_packing;

/* A search of a dense and aligned tensor, in which an inf or NaN triggers the redo. */
typedef struct conv_search {
    const void *values;
    uint64_t count;
    kiln_dtype dtype;
    conv_redo_trigger trigger;
} conv_search;

/* Where a timestamp kernel writes the GPU's time, in nanoseconds. */
typedef struct conv_timestamp {
    uint64_t *time_ns;
} conv_timestamp;

/* The time of a pass whose tactic was profiled. */
typedef struct conv_profile {
    char key[160];
    unsigned tactic;
    uint64_t elapsed_ns;
} conv_profile;

PORTABLE bool conv_wants_pass(const conv_problem *problem, conv_pass pass) {
    return pass == CONV_PASS_Y    ? !problem->backward
           : pass == CONV_PASS_DX ? problem->wants_dx
                                  : problem->wants_dw;
}

PORTABLE conv_mode conv_mode_of(const conv_problem *problem) {
    const kiln_dtype dtype = problem->x.dtype;
    const bool alike = problem->w.dtype == dtype && problem->y.dtype == dtype;
    if (problem->in_float64)
        return alike && dtype == KILN_F64 ? CONV_DOUBLES : CONV_MIXED_DOUBLES;
    return !alike                 ? CONV_MIXED_SINGLES
           : dtype != KILN_F32    ? CONV_HALVES
           : problem->allows_tf32 ? CONV_TF32
                                  : CONV_SINGLES;
}

PORTABLE uint32_t conv_phases(const conv_axis *axis) {
    return (uint32_t)LESSER(axis->stride, axis->input);
}

/* A cell is one pixel of each phase, and starts at a multiple of the stride in the padded input. */
PORTABLE uint32_t conv_cells(const conv_axis *axis) {
    return (uint32_t)((axis->input + axis->padding % axis->stride + axis->stride - 1) / axis->stride);
}

/* A strip is as many cells, one below the other, as a thread's registers hold the sums of. */
#define CONV_STRIP_CELLS(columns) ((columns) > 12 ? 6U : 8U)

/* The four axes of a dense tensor, from the one whose stride is 1. */
static inline const int *conv_innermost_first(bool is_channels_last) {
    static const int orders[][4] = {{3, 2, 1, 0}, {1, 3, 2, 0}};
    return orders[is_channels_last];
}

PORTABLE uint32_t conv_pixel_runs(uint32_t width) {
    return (width + CONV_PIXEL_RUN - 1) / CONV_PIXEL_RUN;
}

PORTABLE bool conv_has_aligned_channels(const strided *tensor) {
    const int64_t strides = tensor->strides[0] | tensor->strides[2] | tensor->strides[3];
    return tensor->strides[1] == 1 && strides % CONV_CHANNELS_PER_THREAD == 0 &&
           (uintptr_t)tensor->data % (CONV_CHANNELS_PER_THREAD * conv_stride_of(tensor, 1)) == 0;
}

/* Whether a thread of a depthwise pass can load and store its channels at once. */
PORTABLE bool conv_has_whole_channel_runs(const conv_work *work) {
    const conv_problem *problem = &work->problem;
    return problem->groups % CONV_CHANNELS_PER_THREAD == 0 && conv_has_aligned_channels(&problem->y) &&
           conv_has_aligned_channels(work->pass == CONV_PASS_DX ? &problem->dx : &problem->x);
}

/* How many threads share the splits of one sum. */
PORTABLE uint32_t conv_threads_per_sum(const conv_work *work) {
    return work->parts > 128 ? 16 : work->parts > 16 ? 4 : 1;
}

/* Whether a block takes CONV_CHANNELS_PER_BLOCK groups, and not one. */
PORTABLE bool conv_takes_channel_runs(const conv_work *work) {
    return work->algorithm == CONV_DEPTHWISE_LAST || work->algorithm == CONV_DEPTHWISE_SLIDING;
}

PORTABLE uint64_t conv_block_count(const conv_work *work) {
    const uint32_t groups_per_block = conv_takes_channel_runs(work) ? CONV_CHANNELS_PER_BLOCK : 1;
    return divide_up(work->problem.groups, groups_per_block) * work->parts *
           divide_up(work->rows, work->tile_rows) * divide_up(work->columns, work->tile_columns);
}

PORTABLE uint64_t conv_split_sum_blocks(const conv_work *work) {
    return divide_up((uint64_t)work->problem.groups * work->columns * work->rows,
                     CONV_SIMPLE_THREADS / conv_threads_per_sum(work));
}

EXTERN_C_BEGIN

/* Returns -1 on the tests' emulator. */
int conv_current_gpu(void);

conv_view conv_view_of(const conv_work *work);

gpu_launcher conv_launch_fprop_dgrad, conv_launch_wgrad, conv_launch_packing, conv_launch_packed,
    conv_launch_dgrad_small_c, conv_launch_depthwise, conv_launch_depthwise_last,
    conv_launch_depthwise_sliding, conv_launch_add_bias, conv_launch_sum_dy, conv_launch_search,
    conv_launch_sum_splits, conv_launch_redo, conv_launch_timestamp;

/* Posts the profile of a whole job's pass, which ran from times_ns[0] to times_ns[1]. */
void conv_launch_profile_report(report_target target, report_reader *read, const conv_profile *profile,
                                const uint64_t *times_ns, void *stream);

EXTERN_C_END

#endif
