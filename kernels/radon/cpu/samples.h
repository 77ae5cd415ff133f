/* Linear interpolation on many lines of a pack at once, and its transpose. */
#ifndef KILN_RADON_CPU_SAMPLES_H
#define KILN_RADON_CPU_SAMPLES_H

#include "kernels/radon/cpu/packs.h"

/* Consecutive lines of a pack. The limit on a side keeps an offset among them within 32 bits. */
typedef struct lines {
    reals *start;
    int32_t pitch, step; /* to the next line, and along one */
    int32_t count, length;
    real centred;   /* of the first */
    bool nonfinite; /* the values may hold an inf or NaN, which a weight of 0 must not pass on */
} lines;

/* A place on each of the lines, between the vector at `offsets` and the next. */
typedef struct samples {
    _Alignas(64) real places[RADON_CHUNK];
    real scales[RADON_CHUNK];
    real before[RADON_CHUNK], after[RADON_CHUNK];
    int32_t offsets[RADON_CHUNK];
} samples;

static const _Alignas(64) int32_t counting[RADON_CHUNK] = {0,  1,  2,  3,  4,  5,  6,  7,  8,  9,  10,
                                                           11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21,
                                                           22, 23, 24, 25, 26, 27, 28, 29, 30, 31};

/* A place that is off its line, or NaN, goes to the border behind it. */
VECTOR void weigh(samples *at, const lines *on, int most, bool scaled) {
    const reals end = (reals){0} + (real)on->length;
    for (int i = 0; i < most; i += LANES) {
        reals place = *(reals *)&at->places[i];
        masks inside = (place > -1.0F) & (place < end);
        place = (reals)((inside & (masks)place) | (~inside & (masks)end));
        integers whole =
            __builtin_convertvector(place, integers) + __builtin_convertvector(place < 0.0F, integers);
        reals after = place - __builtin_convertvector(whole, reals), before = 1.0F - after;
        if (scaled) {
            reals scale = (reals)(inside & *(masks *)&at->scales[i]);
            before *= scale;
            after *= scale;
        }
        *(reals *)&at->before[i] = before;
        *(reals *)&at->after[i] = after;
        *(integers *)&at->offsets[i] = whole * on->step + *(const integers *)&counting[i] * on->pitch;
    }
}

VECTOR reals add_sample(reals sums, real weight, reals values, bool skips_zeros) {
    return skips_zeros && weight == 0 ? sums : add_product(sums, weight, values);
}

VECTOR reals gather_samples(const samples *at, const lines *on, bool skips_zeros) {
    const reals *first = on->start, *second = first + on->step;
    reals sums[4] = {{0}};
    int i = 0;
    for (; i + 1 < on->count; i += 2) {
        sums[0] = add_sample(sums[0], at->before[i], first[at->offsets[i]], skips_zeros);
        sums[1] = add_sample(sums[1], at->after[i], second[at->offsets[i]], skips_zeros);
        sums[2] = add_sample(sums[2], at->before[i + 1], first[at->offsets[i + 1]], skips_zeros);
        sums[3] = add_sample(sums[3], at->after[i + 1], second[at->offsets[i + 1]], skips_zeros);
    }
    if (i < on->count) {
        sums[0] = add_sample(sums[0], at->before[i], first[at->offsets[i]], skips_zeros);
        sums[1] = add_sample(sums[1], at->after[i], second[at->offsets[i]], skips_zeros);
    }
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

VECTOR void scatter_samples(const samples *at, const lines *on, reals value, bool skips_zeros) {
    for (int i = 0; i < on->count; i++) {
        reals *pixel = on->start + at->offsets[i];
        pixel[0] = add_sample(pixel[0], at->before[i], value, skips_zeros);
        pixel[on->step] = add_sample(pixel[on->step], at->after[i], value, skips_zeros);
    }
}

/* This and scatter give finite values a loop of their own, which tests no weight. */
VECTOR reals gather(const samples *at, const lines *on) {
    return __builtin_expect(on->nonfinite, false) ? gather_samples(at, on, true)
                                                  : gather_samples(at, on, false);
}

VECTOR void scatter(const samples *at, const lines *on, reals value) {
    if (__builtin_expect(on->nonfinite, false))
        scatter_samples(at, on, value, true);
    else
        scatter_samples(at, on, value, false);
}

#endif
