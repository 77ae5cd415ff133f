#include "tests/ops/conv_reference.h"

#include "tests/support/testing.h"

/* One group of one image, as a matrix with a row for each weight of a filter and a column for each output. */
typedef struct unfolded {
    int64_t rows, columns, pixels;
    int64_t *sources; /* the pixel of each entry, or -1 in the padding */
    double *entries;
} unfolded;

static int64_t source_along(const conv_axis *axis, int64_t output, int64_t tap) {
    int64_t place = output * axis->stride - axis->padding + tap * axis->dilation;
    return place < axis->input ? place : -1;
}

static unfolded unfold(const conv_problem *problem) {
    const conv_axis *down = &problem->axes[0], *across = &problem->axes[1];
    unfolded matrix = {.rows = (int64_t)problem->channels * down->taps * across->taps,
                       .columns = (int64_t)down->output * across->output,
                       .pixels = (int64_t)problem->channels * down->input * across->input};
    matrix.sources = test_memory((size_t)(matrix.rows * matrix.columns), sizeof *matrix.sources);
    matrix.entries = test_memory((size_t)(matrix.rows * matrix.columns), sizeof *matrix.entries);
    for (int64_t row = 0; row < matrix.rows; row++)
        for (int64_t column = 0; column < matrix.columns; column++) {
            int64_t channel = row / across->taps / down->taps;
            int64_t i = source_along(down, column / across->output, row / across->taps % down->taps);
            int64_t j = source_along(across, column % across->output, row % across->taps);
            matrix.sources[row * matrix.columns + column] =
                i < 0 || j < 0 ? -1 : (channel * down->input + i) * across->input + j;
        }
    return matrix;
}

static void im2col(const unfolded *matrix, const double *x) {
    for (int64_t i = 0; i < matrix->rows * matrix->columns; i++)
        matrix->entries[i] = matrix->sources[i] < 0 ? 0 : x[matrix->sources[i]];
}

static void col2im(const unfolded *matrix, double *dx) {
    for (int64_t i = 0; i < matrix->rows * matrix->columns; i++)
        if (matrix->sources[i] >= 0)
            dx[matrix->sources[i]] += matrix->entries[i];
}

void conv_reference(const conv_problem *problem, const double *x, const double *w, const double *bias,
                    double *y) {
    const unfolded matrix = unfold(problem);
    for (int64_t part = 0; part < (int64_t)problem->images * problem->groups; part++) {
        im2col(&matrix, x + part * matrix.pixels);
        for (int64_t i = 0; i < problem->filters; i++, y += matrix.columns) {
            int64_t filter = part % problem->groups * problem->filters + i;
            for (int64_t column = 0; bias && column < matrix.columns; column++)
                y[column] = bias[filter];
            for (int64_t row = 0; row < matrix.rows; row++)
                for (int64_t column = 0; column < matrix.columns; column++)
                    y[column] +=
                        w[filter * matrix.rows + row] * matrix.entries[row * matrix.columns + column];
        }
    }
    free(matrix.sources);
    free(matrix.entries);
}

void conv_backward_reference(const conv_problem *problem, const double *x, const double *w, const double *dy,
                             double *dx, double *dw, double *db) {
    const unfolded matrix = unfold(problem), gradient = unfold(problem);
    for (int64_t part = 0; part < (int64_t)problem->images * problem->groups; part++) {
        im2col(&matrix, x + part * matrix.pixels);
        memset(gradient.entries, 0, (size_t)(matrix.rows * matrix.columns) * sizeof(double));
        for (int64_t i = 0; i < problem->filters; i++, dy += matrix.columns) {
            int64_t filter = part % problem->groups * problem->filters + i;
            for (int64_t column = 0; column < matrix.columns; column++)
                db[filter] += dy[column];
            for (int64_t row = 0; row < matrix.rows; row++)
                for (int64_t column = 0; column < matrix.columns; column++) {
                    dw[filter * matrix.rows + row] +=
                        dy[column] * matrix.entries[row * matrix.columns + column];
                    gradient.entries[row * matrix.columns + column] +=
                        dy[column] * w[filter * matrix.rows + row];
                }
        }
        col2im(&gradient, dx + part * matrix.pixels);
    }
    free(matrix.sources);
    free(matrix.entries);
    free(gradient.sources);
    free(gradient.entries);
}
