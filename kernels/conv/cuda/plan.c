/* Chooses the algorithm of each pass, and plans its packed copies and its splits. */
#include "kernels/conv/cuda/plan.h"

/* A split is short enough for a float32 sum, and long enough to be worth a block, while memory allows. */
enum { MAX_SPLIT = 8192, MIN_SPLIT = 128, MAX_PARTIAL_BYTES = 256 << 20 };

enum { MIN_PACKED_COLUMNS = 9, MAX_UNSTRIDED_SMALL_C_COLUMNS = 4 };

/* dgrad_small_c and the packed GEMM keep more sums in a thread than its registers hold in float64. */
static bool has_every_algorithm(const conv_work *work) {
    return work->mode == CONV_HALVES || work->mode == CONV_SINGLES;
}

static uint32_t values_per_pack(const conv_work *work) {
    return work->mode == CONV_HALVES ? 8 : 4;
}

static uint32_t output_pixels(const conv_problem *problem) {
    return problem->images * (uint32_t)problem->axes[0].output * (uint32_t)problem->axes[1].output;
}

static bool is_depthwise(const conv_work *work) {
    const conv_problem *problem = &work->problem;
    double taps = (double)problem->axes[0].taps * problem->axes[1].taps;
    return !CONV_IS_MIXED(work->mode) && work->columns <= CONV_DEPTHWISE_COLUMNS &&
           taps * (work->pass == CONV_PASS_DX ? problem->filters : problem->channels) <=
               CONV_MAX_DEPTHWISE_TAPS;
}

static bool is_channels_last(const strided *tensor) {
    return tensor->strides[1] == 1 && tensor->strides[3] > 1;
}

static bool is_depthwise_last(const conv_work *work) {
    const conv_problem *problem = &work->problem;
    return has_every_algorithm(work) && problem->channels == 1 && problem->filters == 1 &&
           problem->groups >= 2 * CONV_CHANNELS_PER_THREAD &&
           (double)problem->axes[0].taps * problem->axes[1].taps <= CONV_MAX_DEPTHWISE_LAST_TAPS &&
           is_channels_last(work->pass == CONV_PASS_DX ? &problem->y : &problem->x);
}

static bool suits_sliding(const conv_problem *problem) {
    const conv_axis *down = &problem->axes[0], *across = &problem->axes[1];
    return down->stride == 1 && across->stride == 1 && down->dilation == 1 && across->dilation == 1 &&
           down->taps <= CONV_MAX_SLIDING_TAPS &&
           (across->taps == 3 || across->taps == 5 || across->taps == 7);
}

static void plan_depthwise_last(conv_work *work) {
    const conv_axis *down = &work->problem.axes[0], *across = &work->problem.axes[1];
    const bool slides = suits_sliding(&work->problem) && conv_has_whole_channel_runs(work);
    work->algorithm = slides ? CONV_DEPTHWISE_SLIDING : CONV_DEPTHWISE_LAST;
    if (slides && work->pass == CONV_PASS_Y)
        work->rows =
            work->problem.images * (uint32_t)down->output * conv_pixel_runs((uint32_t)across->output);
    if (slides && work->pass == CONV_PASS_DX)
        work->rows = work->problem.images * (uint32_t)down->input * conv_pixel_runs((uint32_t)across->input);
}

/* ---- dgrad_small_c ---- */

static bool suits_dgrad_small_c(const conv_work *work) {
    const conv_axis *down = &work->problem.axes[0], *across = &work->problem.axes[1];
    double phases = (double)down->stride * across->stride;
    return has_every_algorithm(work) && down->dilation == 1 && across->dilation == 1 && down->input > 0 &&
           across->input > 0 &&
           phases * GREATER(work->problem.channels, 1) <=
               (phases > 1 ? CONV_DGRAD_SMALL_C_COLUMNS : MAX_UNSTRIDED_SMALL_C_COLUMNS);
}

static void transpose(conv_problem *problem) {
    conv_axis down = problem->axes[0];
    problem->axes[0] = problem->axes[1];
    problem->axes[1] = down;
    strided *tensors[] = {&problem->w, &problem->y, &problem->dx};
    for (int i = 0; i < 3; i++) {
        int64_t stride = tensors[i]->strides[2];
        tensors[i]->strides[2] = tensors[i]->strides[3];
        tensors[i]->strides[3] = stride;
    }
}

static void plan_dgrad_small_c(conv_work *work) {
    const conv_axis *down = &work->problem.axes[0], *across = &work->problem.axes[1];
    work->algorithm = CONV_DGRAD_SMALL_C;
    work->parts = 1;
    work->columns = work->problem.channels * (uint32_t)(down->stride * across->stride);
    uint32_t strip = CONV_STRIP_CELLS(work->columns);
    /* Strips would be mostly empty in an image as flat as a sound wave. */
    if (conv_cells(down) < LESSER(strip, conv_cells(across)))
        transpose(&work->problem);
    work->rows = work->problem.images * (uint32_t)divide_up(conv_cells(down), strip) * conv_cells(across);
}

/* ---- The packed GEMM ---- */

typedef struct operand {
    strided *tensor;
    uint32_t shape[4];
    uint32_t depth_axis;
} operand;

static void list_operands(conv_problem *problem, conv_pass pass, operand *pair) {
    const conv_axis *down = &problem->axes[0], *across = &problem->axes[1];
    uint32_t channels = problem->groups * problem->channels, filters = problem->groups * problem->filters;
    operand x = {&problem->x,
                 {problem->images, channels, (uint32_t)down->input, (uint32_t)across->input},
                 pass == CONV_PASS_Y};
    operand w = {&problem->w,
                 {filters, problem->channels, (uint32_t)down->taps, (uint32_t)across->taps},
                 pass == CONV_PASS_Y};
    operand dy = {&problem->y,
                  {problem->images, filters, (uint32_t)down->output, (uint32_t)across->output},
                  pass == CONV_PASS_DX};
    pair[0] = pass == CONV_PASS_DX ? dy : x;
    pair[1] = pass == CONV_PASS_DW ? dy : w;
}

static double count_of(const operand *one) {
    return (double)one->shape[0] * one->shape[1] * one->shape[2] * one->shape[3];
}

/* Returns how often the implicit GEMM would load each value that packing has to copy. The weights are not
 * counted: they matter only where pixels are few, and that is where packing gains the most. */
static double loads_per_value(const conv_work *work) {
    conv_problem problem = work->problem;
    operand pair[2];
    list_operands(&problem, work->pass, pair);
    double taps = (double)problem.axes[0].taps * problem.axes[1].taps,
           loads = taps * output_pixels(&problem) * problem.groups *
                   (work->pass == CONV_PASS_DX ? problem.filters : problem.channels) *
                   (double)divide_up(work->columns, CONV_WIDEST_TILE);
    return loads / fmax(count_of(&pair[0]) + (work->pass == CONV_PASS_DW ? count_of(&pair[1]) : 0), 1);
}

static bool repays_packing(const conv_work *work, uint32_t values, uint32_t packs) {
    bool are_full = 5.0 * values >= 4.0 * packs * values_per_pack(work);
    const conv_problem *problem = &work->problem;
    /* The implicit GEMM has no TF32, and its loads coalesce only along the pixels. */
    const bool needs_packs = work->columns >= CONV_WIDEST_TILE / 2 &&
                             (conv_mode_of(problem) == CONV_TF32 ||
                              is_channels_last(work->pass == CONV_PASS_DX ? &problem->y : &problem->x));
    return has_every_algorithm(work) && work->columns >= MIN_PACKED_COLUMNS && are_full &&
           (needs_packs || loads_per_value(work) >= (work->pass == CONV_PASS_DW ? 1.5 : 3));
}

/* Leaves the work as it is where packs would be too empty, too little used, or too many. */
static void plan_packed(conv_work *work, arena *workspace, conv_packing *packing) {
    conv_problem packed = work->problem;
    uint32_t *outer = work->pass == CONV_PASS_Y    ? &packed.channels
                      : work->pass == CONV_PASS_DX ? &packed.filters
                                                   : &packed.images;
    uint32_t values = *outer, per_pack = values_per_pack(work);
    *outer = (uint32_t)divide_up(values, per_pack);
    operand pair[2];
    list_operands(&packed, work->pass, pair);
    if (!repays_packing(work, values, *outer) ||
        (count_of(&pair[0]) + count_of(&pair[1])) * CONV_PACK_BYTES > CONV_MAX_COPY_BYTES)
        return;
    for (const operand *one = pair; one < pair + 2; one++) {
        conv_copy *copy = &packing->copies[packing->count++];
        *copy = (conv_copy){.from = *one->tensor,
                            .count = (uint32_t)count_of(one),
                            .axis = one->depth_axis,
                            .values_per_group = values,
                            .packs_per_group = *outer,
                            .is_channels_last = is_channels_last(one->tensor),
                            .rounds_to_tf32 = conv_mode_of(&packed) == CONV_TF32};
        one->tensor->data = copy->to = arena_take(workspace, copy->count, CONV_PACK_BYTES);
        /* The GEMM reads an operand along its taps, or without those along its channels just as well. */
        const bool has_taps = (packed.axes[0].taps > 1 || packed.axes[1].taps > 1) &&
                              !(work->pass == CONV_PASS_DW && one->tensor == &packed.y);
        for (uint32_t i = 0, stride = 1; i < 4; i++) {
            const int axis = conv_innermost_first(copy->is_channels_last && !has_taps)[i];
            copy->shape[axis] = one->shape[axis];
            copy->strides[axis] = stride;
            one->tensor->strides[axis] = (int64_t)stride * per_pack;
            stride *= one->shape[axis];
        }
    }
    work->algorithm = CONV_PACKED_GEMM;
    work->mode = conv_mode_of(&packed);
    work->problem = packed;
    work->copies = pair[0].tensor->data;
}

/* ---- Split-K, for dw ---- */

/* Returns enough splits to fill a large GPU. Blocks of which three fit a multiprocessor should all run at
 * once. */
static uint64_t splits_wanted(const conv_work *work) {
    enum {
        DEPTHWISE_BLOCKS = 1500,
        RESIDENT_BLOCKS = 396,
        PACKED_ROWS = 160,
        IMPLICIT_GEMM_BLOCKS = 800,
        IMPLICIT_GEMM_ROWS = 64
    };
    uint64_t blocks_across = GREATER(work->problem.groups * divide_up(work->columns, CONV_WIDEST_TILE), 1);
    if (conv_takes_channel_runs(work))
        blocks_across = divide_up(work->problem.groups, CONV_CHANNELS_PER_BLOCK);
    /* The workspace is measured before the tensors' alignment is known, so only the shape may count. */
    if (conv_takes_channel_runs(work) && suits_sliding(&work->problem))
        return divide_up(DEPTHWISE_BLOCKS, blocks_across * (uint32_t)work->problem.axes[0].taps);
    if (conv_takes_channel_runs(work))
        return RESIDENT_BLOCKS / (blocks_across * divide_up(work->rows, CONV_DEPTHWISE_TAP_ROWS));
    if (work->algorithm == CONV_DEPTHWISE)
        return divide_up(DEPTHWISE_BLOCKS, blocks_across * divide_up(work->rows, CONV_DEPTHWISE_TAP_ROWS));
    if (work->algorithm == CONV_PACKED_GEMM)
        return RESIDENT_BLOCKS / (blocks_across * divide_up(work->rows, PACKED_ROWS));
    return divide_up(IMPLICIT_GEMM_BLOCKS, blocks_across * divide_up(work->rows, IMPLICIT_GEMM_ROWS));
}

static void plan_splits(conv_work *work, uint64_t wanted, arena *workspace) {
    const conv_problem *problem = &work->problem;
    uint32_t unit = work->algorithm == CONV_PACKED_GEMM ? values_per_pack(work) : 1;
    uint64_t depth = GREATER((uint64_t)output_pixels(problem) * unit, 1);
    uint64_t sums = (uint64_t)problem->groups * problem->filters * work->rows;
    size_t sum_size = problem->in_float64 ? sizeof(double) : sizeof(float);
    uint64_t splits = GREATER(wanted, depth / MAX_SPLIT);
    splits = LESSER(LESSER(splits, depth / MIN_SPLIT), MAX_PARTIAL_BYTES / sum_size / GREATER(sums, 1));
    uint64_t each = divide_up(divide_up(depth, GREATER(splits, 1)), CONV_SPLIT_GRAIN) * CONV_SPLIT_GRAIN;
    work->split_depth = (uint32_t)(each / unit);
    work->parts = (uint32_t)divide_up(depth, each);
    work->partials = arena_take(workspace, sums * work->parts, sum_size);
}

static conv_work implicit_gemm_pass(const conv_problem *problem, conv_pass pass) {
    const conv_axis *down = &problem->axes[0], *across = &problem->axes[1];
    const conv_mode mode = conv_mode_of(problem);
    conv_work work = {.problem = *problem,
                      .pass = pass,
                      .algorithm = CONV_IMPLICIT_GEMM,
                      .mode = mode == CONV_TF32 ? CONV_SINGLES : mode,
                      .rows = output_pixels(problem),
                      .columns = problem->filters,
                      .parts = 1};
    if (pass == CONV_PASS_DX) {
        work.rows =
            problem->images * (uint32_t)(divide_up((uint64_t)down->input, (uint64_t)down->stride) *
                                         divide_up((uint64_t)across->input, (uint64_t)across->stride));
        work.columns = problem->channels;
        work.parts = conv_phases(down) * conv_phases(across);
    } else if (pass == CONV_PASS_DW) {
        work.rows = problem->channels * (uint32_t)down->taps * (uint32_t)across->taps + 1;
    }
    return work;
}

conv_work conv_plan_pass(const conv_problem *problem, conv_pass pass, arena *workspace,
                         conv_packing *packing) {
    conv_work work = implicit_gemm_pass(problem, pass);
    if (is_depthwise_last(&work))
        plan_depthwise_last(&work);
    else if (is_depthwise(&work))
        work.algorithm = CONV_DEPTHWISE;
    else if (pass == CONV_PASS_DX && suits_dgrad_small_c(&work))
        plan_dgrad_small_c(&work);
    else if (packing)
        plan_packed(&work, workspace, packing);
    if (pass == CONV_PASS_DW)
        plan_splits(&work, splits_wanted(&work), workspace);
    return work;
}

conv_work conv_plan_db(const conv_problem *problem, arena *workspace) {
    enum { BLOCKS = 2000, FILTERS_SIDE_BY_SIDE = 64, MIN_VALUES_PER_BLOCK = 16 * CONV_SIMPLE_THREADS };
    conv_work work = implicit_gemm_pass(problem, CONV_PASS_DW);
    const bool is_one_pixel = problem->axes[0].output == 1 && problem->axes[1].output == 1;
    const bool is_side_by_side = is_one_pixel || problem->y.strides[1] == 1;
    work.rows = work.tile_rows = 1;
    work.tile_columns = is_side_by_side ? FILTERS_SIDE_BY_SIDE : 1;
    plan_splits(&work,
                LESSER(BLOCKS / divide_up(work.columns, work.tile_columns),
                       (uint64_t)output_pixels(problem) * work.tile_columns / MIN_VALUES_PER_BLOCK),
                workspace);
    return work;
}

conv_redo conv_plan_redo(const conv_problem *problem) {
    conv_redo redo = {implicit_gemm_pass(problem, CONV_PASS_DX), true, NULL};
    redo.work.tile_rows = CONV_SIMPLE_THREADS;
    redo.work.tile_columns = 1;
    redo.edges_only =
        is_depthwise_last(&redo.work) || is_depthwise(&redo.work) || !suits_dgrad_small_c(&redo.work);
    return redo;
}
