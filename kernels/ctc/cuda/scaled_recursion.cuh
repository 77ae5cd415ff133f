// CTC's alpha and beta recursions in scaled probabilities (Rabiner, "A tutorial on hidden Markov models and
// selected applications in speech recognition", 1989), with one warp for each. A step is then a few products,
// with no barrier, exponential or logarithm.
//
// Float64's range is the price. Every few steps a power of two brings the greatest state back to
// 2^SCALE_EXPONENT, and every step adds STATE_FLOOR to each state, so that none is ever too low. The floor
// adds at most itself times the other direction's greatest state to a frame's total. So where every total is
// over 2^MIN_ACCURATE_EXPONENT, it has had no effect that a float64 can show.
#ifndef KILN_CTC_CUDA_SCALED_RECURSION_CUH
#define KILN_CTC_CUDA_SCALED_RECURSION_CUH

#include "kernels/ctc/cuda/stages.h"
#include "kernels/loss/cuda/place.cuh"

#include <type_traits>

constexpr int32_t SCALE_EXPONENT = 480;
constexpr int32_t MIN_ACCURATE_EXPONENT = -400;
constexpr double STATE_FLOOR = 0x1p-1000;
constexpr unsigned STEPS_PER_SCALING = 8;

// A block takes one item. Most of its threads only wait for the recursions, so a full GPU is faster with few.
constexpr unsigned MAX_THREADS = 512, FEW_THREADS = 128, ITEMS_THAT_FILL_THE_GPU = 256;

// Products keep a loss to about 1e-16 for each frame. Logarithms usually do better on a loss that is smaller.
constexpr double MIN_ACCURATE_LOSS = 1e-5;

// A smaller occupancy is not subtracted from the softmax, just as in occupancies.cu's fixed point.
constexpr double MIN_OCCUPANCY = 0x1p-62;

// Turns each emission into its exponential. The recursion allows for -inf, and for -700 to 1. Any other value
// becomes NaN, which sends the item to the fallback. The library's exp has a branch, which would keep several
// calls from overlapping.
template <unsigned COUNT> DEVICE void turn_into_probabilities(double (&values)[COUNT]) {
    constexpr double ROUNDER = 0x1.8p52; // leaves a whole number in the lowest bits
    constexpr double INVERSE_FACTORIALS[] = {
        1,          1,           1 / 2.0,      1 / 6.0,       1 / 24.0,       1 / 120.0,      1 / 720.0,
        1 / 5040.0, 1 / 40320.0, 1 / 362880.0, 1 / 3628800.0, 1 / 39916800.0, 1 / 479001600.0};
    constexpr unsigned DEGREE = sizeof INVERSE_FACTORIALS / sizeof(double) - 1;
    double rounded[COUNT], rests[COUNT], sums[COUNT];
#pragma unroll
    for (unsigned k = 0; k < COUNT; k++) {
        rounded[k] = fma(values[k], M_LOG2E, ROUNDER);
        rests[k] = fma(ROUNDER - rounded[k], M_LN2, values[k]);
        sums[k] = INVERSE_FACTORIALS[DEGREE];
    }
#pragma unroll
    for (unsigned done = 1; done <= DEGREE; done++)
#pragma unroll
        for (unsigned k = 0; k < COUNT; k++)
            sums[k] = fma(sums[k], rests[k], INVERSE_FACTORIALS[DEGREE - done]);
#pragma unroll
    for (unsigned k = 0; k < COUNT; k++) {
        const double found = double_of_bits(bits_of_double(sums[k]) + (bits_of_double(rounded[k]) << 52));
        const double outside = values[k] == LOG_ZERO ? 0.0 : static_cast<double>(NAN);
        values[k] = values[k] > -700.0 && values[k] < 1.0 ? found : outside;
    }
}

DEVICE double probability_of(double emission) {
    double values[] = {emission};
    turn_into_probabilities(values);
    return values[0];
}

PORTABLE uint32_t whole_runs(uint32_t steps) {
    return (steps + STEPS_PER_SCALING - 1) / STEPS_PER_SCALING * STEPS_PER_SCALING;
}

DEVICE double two_to_the(int32_t exponent) {
    return double_of_bits(static_cast<uint64_t>(exponent + 1023) << 52);
}

// The high word orders numbers that are not negative by their exponents.
DEVICE uint32_t high_word(double value) {
    return static_cast<uint32_t>(bits_of_double(value) >> 32);
}

DEVICE int32_t exponent_in(uint32_t word) {
    return static_cast<int32_t>(word >> 20 & 0x7ff) - 1023;
}

DEVICE int32_t exponent_of(double value) {
    return exponent_in(high_word(value));
}

// Returns log(scaled / 2^exponent), where the quotient may be past float64's range.
DEVICE double log_of_scaled(double scaled, int32_t exponent) {
    const int32_t own = exponent_of(scaled);
    return log(scaled * two_to_the(-own)) + (own - exponent) * M_LN2;
}

// A thread holds SPAN consecutive values of u, counted in the recursion's direction. The blank's column is 0.
template <unsigned SPAN> struct scaled_recursion {
    static constexpr unsigned AT_ONCE = LESSER(STEPS_PER_SCALING, 16 / SPAN);

    double blank[SPAN] = {}, label[SPAN] = {};
    double skips[SPAN]; // 1 where the label may follow the one before it directly
    uint32_t column[SPAN];
    uint32_t first_u;
    double has_left;                   // 1 or 0
    int32_t exponent = SCALE_EXPONENT; // of the factor that all states carry

    __device__ __forceinline__ scaled_recursion(uint32_t labels, const uint32_t *column_of, bool backward)
        : first_u(lane_index() * SPAN), has_left(first_u > 0 ? 1.0 : 0.0) {
        auto column_at = [&](uint32_t u) {
            return u < labels ? column_of[backward ? labels - 1 - u : u] : 0;
        };
#pragma unroll
        for (unsigned k = 0; k < SPAN; k++) {
            column[k] = column_at(first_u + k);
            skips[k] = first_u + k > 0 && column[k] != column_at(first_u + k - 1) ? 1.0 : 0.0;
        }
        blank[0] = first_u == 0 ? two_to_the(SCALE_EXPONENT) : 0.0;
    }

    __device__ __forceinline__ void rescale() {
        uint32_t greatest = 0;
#pragma unroll
        for (unsigned k = 0; k < SPAN; k++) {
            const uint32_t of_blank = high_word(blank[k]), of_label = high_word(label[k]),
                           own = GREATER(of_blank, of_label);
            greatest = GREATER(greatest, own);
        }
        const int32_t wanted = SCALE_EXPONENT - exponent_in(warp_max(greatest)), shift = LESSER(wanted, 1023);
        exponent += shift;
#pragma unroll
        for (unsigned k = 0; k < SPAN; k++) {
            blank[k] *= two_to_the(shift);
            label[k] *= two_to_the(shift);
        }
    }

    // Takes the probabilities for each u, and replaces them with the states that are to be stored.
    template <bool BACKWARD> __device__ __forceinline__ void advance(loss_pair (&values)[SPAN]) {
        const double handed = __shfl_up_sync(ALL_LANES, label[SPAN - 1], 1);
#pragma unroll
        for (unsigned done = 0; done < SPAN; done++) {
            const unsigned k = SPAN - 1 - done;
            const double from_left = k > 0 ? label[GREATER(k, 1) - 1] : handed, stayed = label[k] + blank[k];
            const loss_pair sums = {fma(k > 0 ? 1.0 : has_left, from_left, blank[k]),
                                    fma(skips[k], from_left, stayed)};
            blank[k] = fma(sums.blank, values[k].blank, STATE_FLOOR);
            // The neighbour's value arrives last, so it passes through one operation only.
            label[k] =
                k > 0 ? fma(sums.label, values[k].label, STATE_FLOOR)
                      : fma(skips[k] * values[k].label, handed, fma(stayed, values[k].label, STATE_FLOOR));
            values[k] = BACKWARD ? sums : loss_pair{blank[k], label[k]};
        }
    }

    // Takes a step for each row of probabilities from `row` on, in the direction's order, and up to
    // STEPS_PER_SCALING - 1 more, whose rows must be there. keep(step, states) gets the forward states with
    // their frame's probability, and the backward ones without.
    template <bool BACKWARD, typename Keep>
    __device__ __forceinline__ void run(const double *row, uint32_t width, uint32_t steps, Keep keep) {
#pragma unroll 1
        for (uint32_t first = 0; first < steps; first += AT_ONCE) {
            if (first % STEPS_PER_SCALING == 0)
                rescale();
            // All loads come first and all stores last, since a lone warp cannot hide their latency.
            loss_pair values[AT_ONCE][SPAN];
#pragma unroll
            for (unsigned step = 0; step < AT_ONCE; step++, row = BACKWARD ? row - width : row + width)
#pragma unroll
                for (unsigned k = 0; k < SPAN; k++)
                    values[step][k] = {*row, column[k] ? row[column[k]] : 0.0};
#pragma unroll
            for (unsigned step = 0; step < AT_ONCE; step++)
                advance<BACKWARD>(values[step]);
#pragma unroll
            for (unsigned step = 0; step < AT_ONCE; step++)
                keep(first + step, values[step]);
        }
    }
};

// Calls `action` with the smallest SPAN at which a warp holds the item's labels.
template <typename Action> DEVICE void with_span_for(uint32_t labels, Action action) {
    if (labels < WARP)
        action(std::integral_constant<unsigned, 1>());
    else if (labels < 2 * WARP)
        action(std::integral_constant<unsigned, 2>());
    else
        action(std::integral_constant<unsigned, LOSS_SCALED_MAX_U_COUNT / WARP>());
}

#endif
