/* Cuts part of a matrix view into blocks, and copies those to or from an array. */
#include "kernels/conv/cpu/matrix.h"

#include "proto/layout.h"

/* Indices whose elements are evenly spaced. `place` counts from the start of their range. */
typedef struct run {
    int64_t place, count, offset, down, across;
} run;

/* Lists runs along the lowest digit, and returns their number. */
static int64_t list_runs(const strided *tensor, const conv_index *index, conv_range range, int64_t longest,
                         run *runs) {
    const int64_t *sizes = index->sizes;
    int64_t low = range.first % sizes[2], middle = range.first / sizes[2] % sizes[1],
            high = index->first + range.first / sizes[2] / sizes[1], count = 0;
    for (int64_t place = 0; place < range.count; count++) {
        int64_t length = LESSER(LESSER(sizes[2] - low, range.count - place), longest);
        runs[count] = (run){place, length, high * tensor->strides[index->axis], middle * index->steps[0],
                            low * index->steps[1]};
        place += length;
        low += length;
        if (low < sizes[2])
            continue;
        low = 0;
        if (++middle == sizes[1]) {
            middle = 0;
            high++;
        }
    }
    return count;
}

static int64_t offset_of(const strided *tensor, run at) {
    return at.offset + at.down * tensor->strides[2] + at.across * tensor->strides[3];
}

static run from_origin(const conv_matrix *matrix, run row) {
    row.down += matrix->origin[0];
    row.across += matrix->origin[1];
    return row;
}

void conv_list_offsets(const conv_matrix *matrix, conv_range rows, conv_range columns, int64_t *of_rows,
                       int64_t *of_columns) {
    const strided *tensor = &matrix->tensor;
    run each[CONV_PANEL];
    for (int64_t i = 0, count = list_runs(tensor, &matrix->rows, rows, 1, each); i < count; i++)
        of_rows[i] = offset_of(tensor, from_origin(matrix, each[i]));
    for (int64_t i = 0, count = list_runs(tensor, &matrix->columns, columns, 1, each); i < count; i++)
        of_columns[i] = offset_of(tensor, each[i]);
}

/* The stride of a step that leaves the tensor may wrap around, and is never taken. */
static uint64_t stride_of(const strided *tensor, const conv_index *index, int digit) {
    return digit == 0 ? (uint64_t)tensor->strides[index->axis]
                      : (uint64_t)index->steps[digit - 1] * (uint64_t)tensor->strides[digit + 1];
}

int64_t conv_lowest_stride(const strided *tensor, const conv_index *index) {
    return (int64_t)stride_of(tensor, index, index->sizes[2] > 1 ? 2 : index->sizes[1] > 1);
}

static bool is_evenly_spaced(const strided *tensor, const conv_index *index) {
    return stride_of(tensor, index, 1) == (uint64_t)index->sizes[2] * stride_of(tensor, index, 2) &&
           stride_of(tensor, index, 0) == (uint64_t)index->sizes[1] * stride_of(tensor, index, 1);
}

/* Joins each run to the one before it where it goes on evenly, and returns how many are left. */
static int64_t join_runs(const strided *tensor, int64_t stride, run *runs, int64_t count) {
    run *last = runs;
    for (const run *next = runs + 1; next < runs + count; next++)
        if (offset_of(tensor, *next) == offset_of(tensor, *last) + last->count * stride)
            last->count += next->count;
        else
            *++last = *next;
    return last + 1 - runs;
}

/* Leaves the part of the run that lies within the bounds. */
static run clipped(const conv_matrix *matrix, run at) {
    const int64_t step = matrix->columns.steps[1];
    if (at.down < 0 || at.down >= matrix->bounds[0])
        at.count = 0;
    for (; at.count > 0 && at.across < 0; at.count--) {
        at.place++;
        at.across += step;
    }
    while (at.count > 0 && at.across + (at.count - 1) * step >= matrix->bounds[1])
        at.count--;
    return at;
}

/* A block is a run of columns, in rows that differ only in their highest digit and so meet the same padding.
 * In the usual orders of a tensor, one of its sides then lies along memory. */
static void copy_blocks(const conv_simd *simd, const conv_matrix *matrix, conv_range rows, conv_range columns,
                        conv_block array, bool stores) {
    const strided *tensor = &matrix->tensor;
    const bool rows_are_even = !matrix->padded && is_evenly_spaced(tensor, &matrix->rows);
    const int64_t period = rows_are_even ? 1 : matrix->rows.sizes[1] * matrix->rows.sizes[2];
    conv_block in_tensor = {
        NULL,
        tensor->dtype,
        {rows_are_even ? conv_lowest_stride(tensor, &matrix->rows) : tensor->strides[matrix->rows.axis],
         conv_lowest_stride(tensor, &matrix->columns)}};
    conv_block in_array = {NULL, array.dtype, {period * array.strides[0], array.strides[1]}};
    const int64_t tensor_size = (int64_t)dtype_size(tensor->dtype);
    run starts[CONV_PANEL], runs[CONV_PANEL];
    const int64_t start_count =
        list_runs(tensor, &matrix->rows, (conv_range){rows.first, LESSER(rows.count, period)}, 1, starts);
    int64_t run_count = list_runs(tensor, &matrix->columns, columns, columns.count, runs);
    if (!matrix->padded)
        run_count = join_runs(tensor, in_tensor.strides[1], runs, run_count);

    for (int64_t first = 0; first < start_count; first++) {
        const run start = from_origin(matrix, starts[first]);
        const int64_t height = conv_pieces(rows.count - first, period);
        for (const run *one = runs; one < runs + run_count; one++) {
            run at = {one->place, one->count, start.offset + one->offset, start.down + one->down,
                      start.across + one->across};
            if (matrix->padded)
                at = clipped(matrix, at);
            if (at.count == 0)
                continue;
            in_tensor.data = (char *)tensor->data + offset_of(tensor, at) * tensor_size;
            in_array.data = (char *)array.data + (first * array.strides[0] + at.place * array.strides[1]) *
                                                     conv_real_size(array.dtype);
            simd->copy(stores ? &in_tensor : &in_array, stores ? &in_array : &in_tensor, height, at.count);
        }
    }
}

void conv_pack(const conv_simd *simd, const conv_matrix *matrix, conv_range rows, conv_range columns,
               conv_block array) {
    copy_blocks(simd, matrix, rows, columns, array, false);
}

void conv_store(const conv_simd *simd, const conv_matrix *matrix, conv_range rows, conv_range columns,
                conv_block array) {
    copy_blocks(simd, matrix, rows, columns, array, true);
}
