/* The log-softmax normalisers of rows of logits, and the softmax term of their gradient. */
#include "kernels/loss/cpu/softmax.h"

/* A longer row goes in pieces, each read twice from the nearest cache and summed with little rounding. */
enum { PIECE_CLASSES = 1024, BLOCK_FLOATS = 4096 };

uint32_t loss_block_rows(const loss_problem *problem) {
    return problem->classes > PIECE_CLASSES ? 1
                                            : LESSER(BLOCK_FLOATS / problem->classes, LOSS_MAX_BLOCK_ROWS);
}

static loss_row_sum sum_exactly(const loss_simd *simd, const loss_block *piece, uint32_t row) {
    double values[PIECE_CLASSES];
    loss_row_sum sum = {LOG_ZERO, 0};
    uint32_t greatest = 0;
    for (uint32_t column = 0; column < piece->classes; column++) {
        values[column] = loss_read(piece, row, column);
        if (!(values[column] < (double)INFINITY))
            return (loss_row_sum){0, NAN};
        greatest = values[column] > sum.peak ? column : greatest;
        sum.peak = GREATER(values[column], sum.peak);
    }
    if (sum.peak == LOG_ZERO)
        return sum;
    for (uint32_t column = 0; column < piece->classes; column++)
        values[column] -= sum.peak;
    simd->exp_each(values, piece->classes);
    for (uint32_t column = 0; column < piece->classes; column++)
        sum.rest += column == greatest ? 0 : values[column];
    return sum;
}

/* `sums` must start as zeros. Rows that are already normalised are only searched for a NaN or +inf. */
static void sum_piece(const loss_item *item, const loss_block *piece, loss_row_sum *sums) {
    if (item->exact) {
        for (uint32_t row = 0; row < piece->rows; row++)
            sums[row] = sum_exactly(item->simd, piece, row);
        return;
    }
    _Alignas(64) float spare[BLOCK_FLOATS];
    loss_floats floats = loss_floats_for(piece, spare);
    loss_load_floats(item->simd, piece, &floats);
    if (!item->problem->normalized) {
        item->simd->sum_rows(&floats, sums);
        return;
    }
    if (!item->simd->all_below_infinity(&floats))
        sums[0].rest = NAN;
}

static loss_row_sum sum_long_row(const loss_item *item, loss_block row) {
    loss_row_sum sum = {LOG_ZERO, 0};
    for (uint32_t first = 0; first < row.classes && loss_goes_on(item); first += PIECE_CLASSES) {
        loss_block piece = loss_some_classes(row, first, PIECE_CLASSES);
        loss_row_sum more = {0};
        sum_piece(item, &piece, &more);
        sum = loss_join_sums(sum, more);
    }
    return sum;
}

void loss_find_norms(loss_item *item, const loss_block *logits, loss_norm *norms) {
    loss_row_sum sums[LOSS_MAX_BLOCK_ROWS];
    double log_sums[LOSS_MAX_BLOCK_ROWS];
    const loss_block block = *logits;
    memset(sums, 0, block.rows * sizeof *sums);
    if (block.classes > PIECE_CLASSES)
        sums[0] = sum_long_row(item, block);
    else
        sum_piece(item, &block, sums);
    for (uint32_t row = 0; row < block.rows; row++) {
        if (isnan(sums[row].rest))
            item->nonfinite = true;
        log_sums[row] = item->problem->normalized ? 0 : sums[row].rest;
    }
    item->simd->log1p_each(log_sums, block.rows);
    for (uint32_t row = 0; row < block.rows; row++)
        norms[row] = (loss_norm){loss_row_shift(item->problem, sums[row]), log_sums[row]};
}

static void write_exactly(const loss_simd *simd, const loss_block *from, const loss_block *to,
                          const loss_softmax *softmax) {
    double values[PIECE_CLASSES];
    for (uint32_t row = 0; row < from->rows; row++) {
        for (uint32_t column = 0; column < from->classes; column++)
            values[column] = loss_read(from, row, column) - softmax->norms[row].shift;
        simd->exp_each(values, from->classes);
        for (uint32_t column = 0; column < from->classes; column++)
            loss_write(to, row, column,
                       LESSER(values[column] * softmax->factors[row], softmax->clamp) * softmax->scale);
    }
}

static void write_piece(const loss_item *item, const loss_block *from, const loss_block *to,
                        const loss_softmax *softmax) {
    if (item->exact) {
        write_exactly(item->simd, from, to, softmax);
        return;
    }
    _Alignas(64) float spare[BLOCK_FLOATS];
    loss_floats values = loss_floats_for(from, spare), results = loss_floats_for(to, spare);
    loss_load_floats(item->simd, from, &values);
    item->simd->softmax_rows(&values, &results, softmax);
    loss_store_floats(item->simd, to, &results);
}

void loss_write_exponentials(const loss_item *item, const loss_block *logits, const loss_block *grad,
                             const loss_norm *norms, const double *factors) {
    if (item->problem->normalized) {
        loss_fill(item, *grad, 0);
        return;
    }
    const loss_softmax softmax = {norms, factors, item->problem->clamp, item->grad_scale};
    for (uint32_t first = 0; first < logits->classes && loss_goes_on(item); first += PIECE_CLASSES) {
        loss_block from = loss_some_classes(*logits, first, PIECE_CLASSES);
        loss_block to = loss_some_classes(*grad, first, PIECE_CLASSES);
        write_piece(item, &from, &to, &softmax);
    }
}

void loss_write_softmax(const loss_item *item, const loss_block *logits, const loss_block *grad,
                        const loss_norm *norms, const double *occupancies) {
    double factors[LOSS_MAX_BLOCK_ROWS];
    for (uint32_t row = 0; row < logits->rows; row++)
        factors[row] = -norms[row].log_sum;
    item->simd->exp_each(factors, logits->rows);
    for (uint32_t row = 0; row < logits->rows; row++)
        factors[row] *= occupancies[row];
    loss_write_exponentials(item, logits, grad, norms, factors);
}
