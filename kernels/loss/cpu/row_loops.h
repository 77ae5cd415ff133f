/* The loops over a row's classes. A row ends with a whole vector, which may overlap the one before it. */
#ifndef KILN_LOSS_CPU_ROW_LOOPS_H
#define KILN_LOSS_CPU_ROW_LOOPS_H

#include "kernels/loss/cpu/vector.h"

LEVEL static void widen(const uint16_t *from, kiln_dtype dtype, size_t count, float *to) {
    if (dtype == KILN_BF16) {
        for (size_t i = 0; i < count; i++)
            to[i] = float_of_bf16(from[i]);
    } else if (count < LANES) {
        for (size_t i = 0; i < count; i++)
            to[i] = float_of_f16(from[i]);
    } else {
        for (size_t i = 0; i < count - LANES; i += LANES)
            store_floats(to + i, floats_of_f16(from + i));
        store_floats(to + count - LANES, floats_of_f16(from + count - LANES));
    }
}

LEVEL static void narrow(const float *from, kiln_dtype dtype, size_t count, uint16_t *to) {
    if (dtype == KILN_BF16) {
        for (size_t i = 0; i < count; i++)
            to[i] = bf16_of_float(from[i]);
    } else if (count < LANES) {
        for (size_t i = 0; i < count; i++)
            to[i] = f16_of_float(from[i]);
    } else {
        for (size_t i = 0; i < count - LANES; i += LANES)
            store_f16(to + i, load_floats(from + i));
        store_f16(to + count - LANES, load_floats(from + count - LANES));
    }
}

VECTOR loss_prefetch prefetch_of(const loss_floats *rows, uint32_t row) {
    return (loss_prefetch){rows->next.data + row * rows->next.row_stride, 0, rows->next.column_stride};
}

VECTOR const char *column_of(loss_prefetch row, size_t column) {
    return row.data + (int64_t)column * row.column_stride;
}

VECTOR float peak_of(const float *row, size_t last) {
    floats peaks = load_floats(row + last), others = load_floats(row);
    for (size_t i = LANES; i < last; i += (size_t)2 * LANES) {
        peaks = greater_floats(peaks, load_floats(row + i));
        others = greater_floats(others, load_floats(row + LESSER(i + LANES, last)));
    }
    return greatest_lane(greater_floats(peaks, others));
}

/* The lanes of a row's last vector that no other vector has. */
VECTOR masks own_lanes(uint32_t width) {
    masks numbers;
    for (int lane = 0; lane < LANES; lane++)
        numbers[lane] = lane;
    return numbers >= (int32_t)(-width % LANES);
}

/* Values equal to the peak are counted apart, so that they do not round the others away. */
VECTOR double rest_of(const float *row, size_t last, masks own, float peak, loss_prefetch next) {
    floats gaps = load_floats(row + last) - peak;
    floats sums = only(own & (gaps != 0), exp_floats(gaps));
    masks ties = own & (gaps == 0);
    for (size_t i = 0; i < last; i += LANES) {
        __builtin_prefetch(column_of(next, i));
        gaps = load_floats(row + i) - peak;
        sums += only(gaps != 0, exp_floats(gaps));
        ties += gaps == 0;
    }
    float peaks = -sum_of_lanes(__builtin_convertvector(ties, floats));
    return (double)sum_of_lanes(sums) + (double)(GREATER(peaks, 1.0F) - 1.0F);
}

/* All the peaks come first, so that a short row does not wait for its own. */
LEVEL static void sum_rows(const loss_floats *rows, loss_row_sum *sums) {
    const loss_floats all = *rows;
    const size_t last = all.width - LANES;
    const masks own = own_lanes(all.width);
    for (uint32_t row = 0; row < all.rows; row++)
        sums[row].peak = peak_of(all.data + row * all.pitch, last);
    for (uint32_t row = 0; row < all.rows; row++) {
        float peak = sums[row].peak == LOG_ZERO ? 0 : (float)sums[row].peak;
        sums[row].rest = rest_of(all.data + row * all.pitch, last, own, peak, prefetch_of(&all, row));
    }
}

LEVEL static bool all_below_infinity(const loss_floats *rows) {
    const size_t last = rows->width - LANES;
    masks below = ~(masks){0};
    for (uint32_t row = 0; row < rows->rows; row++) {
        const float *values = rows->data + row * rows->pitch;
        for (size_t i = 0; i < last; i += LANES)
            below &= load_floats(values + i) < INFINITY;
        below &= load_floats(values + last) < INFINITY;
    }
    return sum_of_lanes(__builtin_convertvector(below, floats)) == -LANES;
}

VECTOR floats softmax_of(const float *from, float shift, float factor, floats clamp, float scale) {
    return lesser_floats(exp_floats(load_floats(from) - shift) * factor, clamp) * scale;
}

LEVEL static void softmax_rows(const loss_floats *from, const loss_floats *to, const loss_softmax *softmax) {
    const size_t last = from->width - LANES;
    const floats clamp = (floats){0} + (float)softmax->clamp;
    const float scale = (float)softmax->scale;
    for (uint32_t row = 0; row < from->rows; row++) {
        const float *values = from->data + row * from->pitch;
        float *results = to->data + row * to->pitch;
        float shift = (float)softmax->norms[row].shift, factor = (float)softmax->factors[row];
        const loss_prefetch next_values = prefetch_of(from, row), next_results = prefetch_of(to, row);
        floats ending = softmax_of(values + last, shift, factor, clamp, scale);
        for (size_t i = 0; i < last; i += LANES) {
            __builtin_prefetch(column_of(next_values, i));
            __builtin_prefetch(column_of(next_results, i), 1);
            store_floats(results + i, softmax_of(values + i, shift, factor, clamp, scale));
        }
        store_floats(results + last, ending);
    }
}

#endif
