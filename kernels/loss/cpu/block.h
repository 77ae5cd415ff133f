/* Rows of classes in a caller's tensor, of any type and strides. */
#ifndef KILN_LOSS_CPU_BLOCK_H
#define KILN_LOSS_CPU_BLOCK_H

#include "kernels/loss/cpu/item.h"

typedef struct loss_block {
    void *data;
    kiln_dtype dtype;
    int64_t offset, row_stride, class_stride;
    uint32_t rows, classes;
} loss_block;

/* A row for each of an item's frames, in a tensor without rows of its own. */
static inline loss_block loss_frames_of(const loss_item *item, const loss_values *values) {
    const loss_problem *problem = item->problem;
    return (loss_block){
        values->data,         problem->dtype,       loss_row_offset(values, item->index, 0, 0),
        values->frame_stride, values->class_stride, problem->frames,
        problem->classes};
}

static inline loss_block loss_rows_of(const loss_item *item, const loss_values *values, uint32_t frame) {
    const loss_problem *problem = item->problem;
    return (loss_block){
        values->data,       problem->dtype,       loss_row_offset(values, item->index, frame, 0),
        values->row_stride, values->class_stride, problem->rows,
        problem->classes};
}

/* Returns the rows from `first` up to `end`, or none if `end` lies before `first`. */
static inline loss_block loss_some_rows(loss_block block, uint32_t first, uint32_t end) {
    block.offset += first * block.row_stride;
    block.rows = end > first ? end - first : 0;
    return block;
}

static inline loss_block loss_some_classes(loss_block block, uint32_t first, uint32_t most) {
    block.offset += first * block.class_stride;
    block.classes = LESSER(block.classes - first, most);
    return block;
}

static inline int64_t loss_offset_in(const loss_block *block, uint32_t row, uint32_t column) {
    return block->offset + row * block->row_stride + column * block->class_stride;
}

static inline double loss_read(const loss_block *block, uint32_t row, uint32_t column) {
    return load_double(block->data, block->dtype, loss_offset_in(block, row, column));
}

static inline void loss_write(const loss_block *block, uint32_t row, uint32_t column, double value) {
    store_double(block->data, block->dtype, loss_offset_in(block, row, column), value);
}

/* These take rows of at most LOSS_TILE classes. Reading subtracts `shift`; writing multiplies by `scale`. */
void loss_read_row(const loss_simd *simd, const loss_block *block, uint32_t row, double shift,
                   double *values);
void loss_write_row(const loss_simd *simd, const loss_block *block, uint32_t row, double scale,
                    const double *values);

void loss_fill(const loss_item *item, loss_block block, double value);

/* Returns the block's own memory if the inner loops can use that, or else `spare`, which must have room for
 * its rows at a width of at least LOSS_MIN_WIDTH. */
loss_floats loss_floats_for(const loss_block *block, float *spare);

/* Both take what loss_floats_for gave. Columns past the classes are read as -inf. */
void loss_load_floats(const loss_simd *simd, const loss_block *block, const loss_floats *floats);
void loss_store_floats(const loss_simd *simd, const loss_block *block, const loss_floats *floats);

#endif
