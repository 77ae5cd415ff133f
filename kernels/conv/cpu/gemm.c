/* Builds the operands and the result of each GEMM as views of the job's tensors. */
#include "kernels/conv/cpu/gemm.h"

static conv_index filters_of(const conv_problem *problem, int axis, int64_t group) {
    return conv_plain_index(axis, group * problem->filters, problem->filters);
}

static conv_index outputs_of(const conv_problem *problem) {
    return (conv_index){0, 0, {problem->images, problem->axes[0].output, problem->axes[1].output}, {1, 1}};
}

static conv_index taps_of(const conv_problem *problem) {
    return (conv_index){1, 0, {problem->channels, problem->axes[0].taps, problem->axes[1].taps}, {1, 1}};
}

static conv_matrix whole(strided tensor, conv_index rows, conv_index columns) {
    return (conv_matrix){.tensor = tensor, .rows = rows, .columns = columns};
}

/* What each tap reads for each output. */
static conv_matrix patches_of(const conv_problem *problem, int64_t group) {
    conv_matrix patches = whole(problem->x, taps_of(problem), outputs_of(problem));
    patches.rows.first = group * problem->channels;
    for (int i = 0; i < 2; i++) {
        const conv_axis *axis = &problem->axes[i];
        patches.rows.steps[i] = axis->dilation;
        patches.columns.steps[i] = axis->stride;
        patches.origin[i] = -axis->padding;
        patches.bounds[i] = axis->input;
        patches.padded |= axis->padding > 0;
    }
    return patches;
}

static int64_t phases_along(const conv_axis *axis) {
    return GREATER(LESSER(axis->stride, axis->input), 1);
}

int64_t conv_phase_count(const conv_problem *problem, conv_result result) {
    return result == CONV_RESULT_DX ? phases_along(&problem->axes[0]) * phases_along(&problem->axes[1]) : 1;
}

/* The phase meets the taps for which tap * dilation = phase + padding, modulo the stride. */
static void narrow_to_phase(conv_gemm *gemm, const conv_axis *axis, int i, int64_t phase) {
    int64_t factor, divisor = conv_gcd(axis, &factor), period = axis->stride / divisor;
    int64_t place = phase + axis->padding, first_tap = (place / divisor * factor % period + period) % period;
    int64_t taps = place % divisor == 0 ? (axis->taps - first_tap + period - 1) / period : 0;
    gemm->left.origin[i] = first_tap;
    gemm->left.rows.sizes[1 + i] = gemm->right.rows.sizes[1 + i] = taps;
    gemm->left.rows.steps[i] = period;
    gemm->right.origin[i] = (place - first_tap * axis->dilation) / axis->stride;
    gemm->right.rows.steps[i] = -axis->dilation / divisor;
    gemm->right.bounds[i] = axis->output;
    gemm->right.columns.sizes[1 + i] = gemm->result.columns.sizes[1 + i] =
        (axis->input - phase + axis->stride - 1) / axis->stride;
    gemm->result.origin[i] = phase;
    gemm->result.columns.steps[i] = axis->stride;
    gemm->right.padded |= gemm->right.origin[i] + (taps - 1) * gemm->right.rows.steps[i] < 0 ||
                          gemm->right.origin[i] + gemm->right.columns.sizes[1 + i] > axis->output;
}

static conv_gemm dx_gemm(const conv_problem *problem, int64_t group, int64_t phase) {
    const conv_index images = conv_plain_index(0, 0, problem->images);
    conv_gemm gemm = {
        .left = whole(problem->w, filters_of(problem, 0, group), conv_plain_index(1, 0, problem->channels)),
        .right = whole(problem->y, filters_of(problem, 1, group), images),
        .result =
            whole(problem->dx, conv_plain_index(1, group * problem->channels, problem->channels), images)};
    narrow_to_phase(&gemm, &problem->axes[0], 0, phase / phases_along(&problem->axes[1]));
    narrow_to_phase(&gemm, &problem->axes[1], 1, phase % phases_along(&problem->axes[1]));
    return gemm;
}

static conv_gemm db_gemm(const conv_problem *problem) {
    static const float one = 1;
    const strided ones = {.data = (void *)&one, .dtype = KILN_F32};
    const int64_t filters = (int64_t)problem->groups * problem->filters;
    const conv_index single = conv_plain_index(1, 0, 1);
    return (conv_gemm){whole(ones, single, outputs_of(problem)),
                       whole(problem->y, conv_plain_index(1, 0, filters), outputs_of(problem)),
                       whole(problem->db, single, conv_plain_index(0, 0, filters)), true};
}

conv_gemm conv_gemm_of(const conv_problem *problem, conv_result result, int64_t group, int64_t phase) {
    if (result == CONV_RESULT_DX)
        return dx_gemm(problem, group, phase);
    if (result == CONV_RESULT_DB)
        return db_gemm(problem);
    const conv_index filters = filters_of(problem, 0, group);
    const conv_matrix y = whole(problem->y, filters_of(problem, 1, group), outputs_of(problem));
    if (result == CONV_RESULT_Y)
        return (conv_gemm){whole(problem->w, taps_of(problem), filters), patches_of(problem, group), y,
                           false};
    return (conv_gemm){patches_of(problem, group), y, whole(problem->dw, taps_of(problem), filters), true};
}
