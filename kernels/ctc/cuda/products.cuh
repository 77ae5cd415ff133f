// Sweeps a narrow CTC lattice in probabilities, a warp to each direction. A step is then a few products, with
// no barrier, exponential or logarithm.
//
// Float64's range is the price. Every few steps a power of two brings the greatest state back to
// 2^PRODUCT_SCALE, and every step adds PRODUCT_FLOOR to each state, so that none is ever too low. The floor
// adds at most itself times the other direction's greatest state to a frame's total. So where every total is
// over LEAST_SURE_TOTAL, it has had no effect that a float64 can show.
#ifndef KILN_CTC_CUDA_PRODUCTS_CUH
#define KILN_CTC_CUDA_PRODUCTS_CUH

#include "kernels/ctc/cuda/stages.h"
#include "kernels/loss/cuda/place.cuh"

constexpr int32_t PRODUCT_SCALE = 480;
constexpr double PRODUCT_FLOOR = 0x1p-1000, LEAST_SURE_TOTAL = 0x1p-400;
constexpr unsigned STEPS_PER_SCALING = 8;

// The probabilities of some frames. A direction takes whole runs of STEPS_PER_SCALING steps, so rows that
// hold nothing may follow its last.
struct product_window {
    static constexpr uint32_t ROOM = 2800;
    double values[ROOM];
};

DEVICE uint32_t whole_runs(uint32_t steps) {
    return (steps + STEPS_PER_SCALING - 1) / STEPS_PER_SCALING * STEPS_PER_SCALING;
}

DEVICE double two_to_the(int32_t exponent) {
    return double_of_bits(static_cast<uint64_t>(exponent + 1023) << 52);
}

DEVICE uint32_t biased_exponent(double value) {
    return static_cast<uint32_t>(bits_of_double(value) >> 52) & 0x7ff;
}

// A thread has LANES neighbouring lanes. They are counted and stored as in sweep.cu.
template <unsigned LANES> struct product_lanes {
    static constexpr unsigned AT_ONCE = LESSER(STEPS_PER_SCALING, 16 / LANES);

    double blank[LANES] = {}, label[LANES] = {};
    double skips[LANES]; // 1 where the label may follow the one before it directly
    uint32_t column[LANES];
    uint32_t first_lane, labels, width;
    int32_t exponent = PRODUCT_SCALE; // of the factor that all states carry
    loss_pair *stored;
    int32_t stored_step;

    __device__ __forceinline__ product_lanes(const loss_work &work, uint32_t item, loss_lengths lengths,
                                             const uint32_t *column_of, bool backward)
        : first_lane(lane_index() * LANES), labels(lengths.labels), width(work.columns) {
        auto column_at = [&](uint32_t lane) {
            return lane < labels ? column_of[backward ? labels - 1 - lane : lane] : 0;
        };
#pragma unroll
        for (unsigned k = 0; k < LANES; k++) {
            column[k] = column_at(first_lane + k);
            skips[k] = first_lane + k > 0 && column[k] != column_at(first_lane + k - 1) ? 1.0 : 0.0;
        }
        blank[0] = first_lane == 0 ? two_to_the(PRODUCT_SCALE) : 0.0;
        stored_step = (backward ? -1 : 1) * static_cast<int32_t>(work.lanes);
        stored = frame_of(work, work.states[backward], item, backward ? lengths.frames - 1 : 0) +
                 (backward ? labels - LESSER(first_lane, labels) : LESSER(first_lane, labels));
    }

    __device__ __forceinline__ void rescale() {
        uint32_t greatest = 0;
#pragma unroll
        for (unsigned k = 0; k < LANES; k++)
            greatest = GREATER(greatest, GREATER(biased_exponent(blank[k]), biased_exponent(label[k])));
        const int32_t wanted = PRODUCT_SCALE + 1023 - static_cast<int32_t>(warp_max(greatest));
        const int32_t shift = LESSER(wanted, 1023);
        exponent += shift;
#pragma unroll
        for (unsigned k = 0; k < LANES; k++) {
            blank[k] *= two_to_the(shift);
            label[k] *= two_to_the(shift);
        }
    }

    // Takes each lane's probabilities, and leaves what is to be stored in their place.
    template <bool BACKWARD> __device__ __forceinline__ void advance(loss_pair (&values)[LANES]) {
        const double handed = __shfl_up_sync(ALL_LANES, label[LANES - 1], 1);
#pragma unroll
        for (unsigned done = 0; done < LANES; done++) {
            const unsigned k = LANES - 1 - done;
            const double from_left = k > 0 ? label[GREATER(k, 1) - 1] : first_lane > 0 ? handed : 0.0;
            const loss_pair sums = {blank[k] + from_left, fma(skips[k], from_left, label[k] + blank[k])};
            blank[k] = fma(sums.blank, values[k].blank, PRODUCT_FLOOR);
            label[k] = fma(sums.label, values[k].label, PRODUCT_FLOOR);
            values[k] = BACKWARD ? sums : loss_pair{blank[k], label[k]};
        }
    }

    // Loads first and stores last, since a lone warp has nothing else to do while either holds it up.
    template <bool BACKWARD>
    __device__ __forceinline__ void take_steps(const double *&row, uint32_t first, uint32_t steps) {
        loss_pair values[AT_ONCE][LANES];
#pragma unroll
        for (unsigned step = 0; step < AT_ONCE; step++, row = BACKWARD ? row - width : row + width)
#pragma unroll
            for (unsigned k = 0; k < LANES; k++)
                values[step][k] = {*row, column[k] ? row[column[k]] : 0.0};
#pragma unroll
        for (unsigned step = 0; step < AT_ONCE; step++)
            advance<BACKWARD>(values[step]);
#pragma unroll
        for (unsigned step = 0; step < AT_ONCE; step++, stored += stored_step)
#pragma unroll
            for (int k = 0; k < static_cast<int>(LANES); k++)
                if (first + step < steps && first_lane + k <= labels)
                    in_global_memory(stored)[BACKWARD ? -k : k] = values[step][k];
    }

    template <bool BACKWARD>
    __device__ __forceinline__ void sweep(const product_window &window, uint32_t steps) {
        const double *row = window.values + (BACKWARD ? (whole_runs(steps) - 1) * width : 0);
#pragma unroll 1
        for (uint32_t first = 0; first < steps; first += AT_ONCE) {
            if (first % STEPS_PER_SCALING == 0)
                rescale();
            take_steps<BACKWARD>(row, first, steps);
        }
    }
};

#endif
