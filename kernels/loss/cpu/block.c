/* Reads, writes and converts rows of a caller's tensor. */
#include "kernels/loss/cpu/block.h"

enum { FILL_CHUNK = 1 << 16 }; /* elements between checks of `stop` */
enum { PREFETCH_CLASSES = 1024 };

static void fill_line(const loss_item *item, const loss_block *block, int64_t offset, int64_t count,
                      double value) {
    int64_t size = (int64_t)dtype_size(block->dtype);
    for (int64_t first = 0; first < count && loss_goes_on(item); first += FILL_CHUNK) {
        int64_t end = LESSER(first + FILL_CHUNK, count);
        if (value == 0 && block->class_stride == 1)
            memset((char *)block->data + (offset + first) * size, 0, (size_t)((end - first) * size));
        else
            for (int64_t i = first; i < end; i++)
                store_double(block->data, block->dtype, offset + i * block->class_stride, value);
    }
}

void loss_fill(const loss_item *item, loss_block block, double value) {
    if (block.class_stride == 1 && block.row_stride == block.classes) {
        fill_line(item, &block, block.offset, (int64_t)block.rows * block.classes, value);
        return;
    }
    for (uint32_t row = 0; row < block.rows && loss_goes_on(item); row++)
        fill_line(item, &block, loss_offset_in(&block, row, 0), block.classes, value);
}

static bool is_usable(const loss_block *block) {
    return block->dtype == KILN_F32 && block->class_stride == 1 && block->classes >= LOSS_MIN_WIDTH;
}

static bool has_packed_halves(const loss_block *block) {
    return (block->dtype == KILN_F16 || block->dtype == KILN_BF16) && block->class_stride == 1;
}

static bool is_one_line_of_halves(const loss_block *block, const loss_floats *floats) {
    return has_packed_halves(block) && block->row_stride == block->classes && floats->width == block->classes;
}

static uint16_t *halves_at(const loss_block *block, uint32_t row) {
    return (uint16_t *)block->data + loss_offset_in(block, row, 0);
}

/* A single row is a piece of a long row, whose next piece is prefetched. Passing the end is harmless. */
static loss_prefetch prefetch_after(const loss_block *block, const float *spare) {
    const int64_t size = block->dtype == KILN_F32 ? 4 : 2;
    if (block->class_stride != 1)
        return (loss_prefetch){(const char *)spare, 0, 0};
    int64_t distance = block->rows > 1 ? block->rows * block->row_stride : PREFETCH_CLASSES;
    return (loss_prefetch){(const char *)block->data + (block->offset + distance) * size,
                           block->rows > 1 ? block->row_stride * size : 0, size};
}

loss_floats loss_floats_for(const loss_block *block, float *spare) {
    uint32_t width = GREATER(block->classes, LOSS_MIN_WIDTH);
    loss_floats floats = {spare, width, block->rows, width, prefetch_after(block, spare)};
    if (is_usable(block)) {
        floats.data = (float *)block->data + block->offset;
        floats.pitch = block->row_stride;
    }
    return floats;
}

void loss_load_floats(const loss_simd *simd, const loss_block *block, const loss_floats *floats) {
    if (is_usable(block))
        return;
    if (is_one_line_of_halves(block, floats)) {
        simd->widen(halves_at(block, 0), block->dtype, (size_t)block->rows * block->classes, floats->data);
        return;
    }
    for (uint32_t row = 0; row < block->rows; row++) {
        float *values = floats->data + row * floats->pitch;
        for (uint32_t column = 0; column < LOSS_MIN_WIDTH; column++)
            values[column] = -INFINITY;
        if (has_packed_halves(block))
            simd->widen(halves_at(block, row), block->dtype, block->classes, values);
        else
            for (uint32_t column = 0; column < block->classes; column++)
                values[column] = load_float(block->data, block->dtype, loss_offset_in(block, row, column));
    }
}

void loss_store_floats(const loss_simd *simd, const loss_block *block, const loss_floats *floats) {
    if (is_usable(block))
        return;
    if (is_one_line_of_halves(block, floats)) {
        simd->narrow(floats->data, block->dtype, (size_t)block->rows * block->classes, halves_at(block, 0));
        return;
    }
    for (uint32_t row = 0; row < block->rows; row++) {
        const float *values = floats->data + row * floats->pitch;
        if (has_packed_halves(block))
            simd->narrow(values, block->dtype, block->classes, halves_at(block, row));
        else
            for (uint32_t column = 0; column < block->classes; column++)
                loss_write(block, row, column, values[column]);
    }
}

void loss_read_row(const loss_simd *simd, const loss_block *block, uint32_t row, double shift,
                   double *values) {
    const loss_block line = loss_some_rows(*block, row, row + 1);
    if (line.dtype == KILN_F64) {
        for (uint32_t column = 0; column < line.classes; column++)
            values[column] = loss_read(&line, 0, column) - shift;
        return;
    }
    float spare[LOSS_TILE] = {0};
    const loss_floats floats = loss_floats_for(&line, spare);
    loss_load_floats(simd, &line, &floats);
    for (uint32_t column = 0; column < line.classes; column++)
        values[column] = (double)floats.data[column] - shift;
}

void loss_write_row(const loss_simd *simd, const loss_block *block, uint32_t row, double scale,
                    const double *values) {
    const loss_block line = loss_some_rows(*block, row, row + 1);
    if (line.dtype == KILN_F64) {
        for (uint32_t column = 0; column < line.classes; column++)
            loss_write(&line, 0, column, values[column] * scale);
        return;
    }
    float spare[LOSS_TILE] = {0};
    const loss_floats floats = loss_floats_for(&line, spare);
    for (uint32_t column = 0; column < line.classes; column++)
        floats.data[column] = (float)(values[column] * scale);
    loss_store_floats(simd, &line, &floats);
}
