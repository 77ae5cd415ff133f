/* Packs part of a matrix view into a panel, and stores a tile of sums through one. */
#include "kernels/conv/cpu/matrix.h"

/* A run is consecutive indices that differ only in their innermost coordinate. */
typedef struct run {
    int64_t offset, down, across, count;
} run;

/* Returns the number of runs. */
static int64_t list_runs(const strided *tensor, const conv_index *index, conv_range range, int64_t longest,
                         run *runs) {
    const int64_t *sizes = index->sizes;
    int64_t low = range.first % sizes[2], middle = range.first / sizes[2] % sizes[1],
            high = index->first + range.first / sizes[2] / sizes[1], count = 0;
    for (int64_t left = range.count; left > 0; count++) {
        int64_t length = LESSER(LESSER(sizes[2] - low, left), longest);
        runs[count] = (run){high * tensor->strides[index->axis], middle * index->steps[0],
                            low * index->steps[1], length};
        left -= length;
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

typedef struct offsets {
    int64_t rows[CONV_PANEL], columns[CONV_PANEL];
} offsets;

/* The matrix must have no padding, so that an element's offset is the sum of its row's and its column's. */
static void list_offsets(const conv_matrix *matrix, conv_range rows, conv_range columns, offsets *list) {
    const int64_t *strides = matrix->tensor.strides;
    run each[CONV_PANEL];
    for (int64_t i = 0, count = list_runs(&matrix->tensor, &matrix->rows, rows, 1, each); i < count; i++)
        list->rows[i] = each[i].offset + (matrix->origin[0] + each[i].down) * strides[2] +
                        (matrix->origin[1] + each[i].across) * strides[3];
    for (int64_t i = 0, count = list_runs(&matrix->tensor, &matrix->columns, columns, 1, each); i < count;
         i++)
        list->columns[i] = each[i].offset + each[i].down * strides[2] + each[i].across * strides[3];
}

/* The types of a tensor and of its panel. They are constants wherever speed matters. */
typedef struct conversion {
    kiln_dtype from, to;
} conversion;

PORTABLE void convert(conversion types, void *panel, int64_t place, const void *data, int64_t index) {
    if (types.to == KILN_F64)
        ((double *)panel)[place] = load_double(data, types.from, index);
    else
        ((float *)panel)[place] = load_float(data, types.from, index);
}

PORTABLE void pack_whole(const conv_matrix *matrix, conversion types, conv_range rows, conv_range columns,
                         char *panel, int64_t row_pitch, int64_t column_pitch) {
    offsets list = {{0}, {0}};
    list_offsets(matrix, rows, columns, &list);
    for (int64_t row = 0; row < rows.count; row++)
#pragma GCC unroll 4
        for (int64_t i = 0; i < columns.count; i++)
            convert(types, panel, row * row_pitch + i * column_pitch, matrix->tensor.data,
                    list.rows[row] + list.columns[i]);
}

/* Runs are too short to be worth a call. The last move overlaps the one before it. */
PORTABLE void copy_elements(char *to, const char *from, int64_t count, int64_t size) {
    const int64_t last = (count - 4) * size;
    for (int64_t offset = 0; offset < last; offset += 4 * size)
        memcpy(to + offset, from + offset, 4 * (size_t)size);
    memcpy(to + last, from + last, 4 * (size_t)size);
}

PORTABLE void pack_run(const conv_matrix *matrix, conversion types, run at, char *to, int64_t pitch) {
    const strided *tensor = &matrix->tensor;
    int64_t step = matrix->columns.steps[1], first = 0, size = conv_real_size(types.to);
    int64_t end = at.down >= 0 && at.down < matrix->bounds[0] ? at.count : 0;
    while (first < end && at.across + first * step < 0)
        first++;
    while (first < end && at.across + (end - 1) * step >= matrix->bounds[1])
        end--;
    if (first == end)
        return;
    int64_t line = at.offset + at.down * tensor->strides[2];
    if (types.from == types.to && step == 1 && tensor->strides[3] == 1 && pitch == 1 && end - first >= 4)
        copy_elements(to + first * size, (const char *)tensor->data + (line + at.across + first) * size,
                      end - first, size);
    else
        for (int64_t i = first; i < end; i++)
            convert(types, to, i * pitch, tensor->data, line + (at.across + i * step) * tensor->strides[3]);
}

PORTABLE void pack_padded(const conv_matrix *matrix, conversion types, conv_range rows, conv_range columns,
                          char *panel, int64_t row_pitch, int64_t column_pitch) {
    const int64_t size = conv_real_size(types.to);
    run starts[CONV_PANEL], runs[CONV_PANEL];
    int64_t start_count = list_runs(&matrix->tensor, &matrix->rows, rows, 1, starts);
    int64_t run_count = list_runs(&matrix->tensor, &matrix->columns, columns, CONV_PANEL, runs);
    for (const run *start = starts; start < starts + start_count; start++, panel += row_pitch * size) {
        for (int64_t i = 0; i < columns.count; i++)
            store_double(panel, types.to, i * column_pitch, 0);
        char *to = panel;
        for (const run *one = runs; one < runs + run_count; to += one++->count * column_pitch * size)
            pack_run(matrix, types,
                     (run){start->offset + one->offset, matrix->origin[0] + start->down + one->down,
                           matrix->origin[1] + start->across + one->across, one->count},
                     to, column_pitch);
    }
}

/* Each conversion has a function of its own, since together they leave the loops too few registers. */
#define DEFINE_PACK(name, from, to, pitch)                                                              \
    static __attribute__((noinline)) void name(conv_matrix matrix, conv_range rows, conv_range columns, \
                                               char *panel, int64_t row_pitch, int64_t column_pitch) {  \
        (void)column_pitch;                                                                             \
        if (matrix.padded)                                                                              \
            pack_padded(&matrix, (conversion){from, to}, rows, columns, panel, row_pitch, pitch);       \
        else                                                                                            \
            pack_whole(&matrix, (conversion){from, to}, rows, columns, panel, row_pitch, pitch);        \
    }

DEFINE_PACK(pack_f16, KILN_F16, KILN_F32, column_pitch)
DEFINE_PACK(pack_bf16, KILN_BF16, KILN_F32, column_pitch)
DEFINE_PACK(pack_f32, KILN_F32, KILN_F32, column_pitch)
DEFINE_PACK(pack_f32_by_rows, KILN_F32, KILN_F32, 1)
DEFINE_PACK(pack_f64, KILN_F64, KILN_F64, column_pitch)
DEFINE_PACK(pack_f64_by_rows, KILN_F64, KILN_F64, 1)
DEFINE_PACK(pack_any_as_f64, matrix.tensor.dtype, KILN_F64, column_pitch)

void conv_pack(const conv_matrix *matrix, conv_range rows, conv_range columns, kiln_dtype real, void *panel,
               int64_t row_pitch, int64_t column_pitch) {
    const kiln_dtype dtype = matrix->tensor.dtype;
    (dtype == KILN_F64   ? (column_pitch == 1 ? pack_f64_by_rows : pack_f64)
     : real == KILN_F64  ? pack_any_as_f64
     : dtype == KILN_F32 ? (column_pitch == 1 ? pack_f32_by_rows : pack_f32)
     : dtype == KILN_F16 ? pack_f16
                         : pack_bf16)(*matrix, rows, columns, panel, row_pitch, column_pitch);
}

void conv_store(const conv_matrix *matrix, conv_range rows, conv_range columns, const double *sums,
                int64_t row_pitch) {
    const strided to = matrix->tensor;
    offsets list = {{0}, {0}};
    list_offsets(matrix, rows, columns, &list);
    for (int64_t row = 0; row < rows.count; row++)
        for (int64_t i = 0; i < columns.count; i++)
            store_double(to.data, to.dtype, list.rows[row] + list.columns[i], sums[row * row_pitch + i]);
}
