/* The loops along a CTC frame or an RNN-T diagonal, shaped so that compilers vectorise them. */
#ifndef KILN_LOSS_CPU_LATTICE_LOOPS_H
#define KILN_LOSS_CPU_LATTICE_LOOPS_H

#include "kernels/loss/cpu/vector.h"

/* INDEPENDENT promises that no iteration of the loop that follows reads what another writes. */
#ifdef __clang__
#pragma clang diagnostic ignored "-Wpass-failed" /* the exact loops call the C library, and stay scalar */
#define INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#else
#define INDEPENDENT _Pragma("GCC ivdep")
#endif

VECTOR double peak_of_both(const double *first, const double *second, size_t count) {
    doubles peaks = load_doubles(first);
    for (size_t i = 0; i < count; i += WIDE_LANES)
        peaks = greater_doubles(peaks, greater_doubles(load_doubles(first + i), load_doubles(second + i)));
    double peak = peaks[0];
    for (int lane = 1; lane < WIDE_LANES; lane++)
        peak = GREATER(peak, peaks[lane]);
    return peak;
}

VECTOR double sum_of_both(const double *first, const double *second, size_t count) {
    doubles sums = {0};
    for (size_t i = 0; i < count; i += WIDE_LANES)
        sums += load_doubles(first + i) + load_doubles(second + i);
    double sum = sums[0];
    for (int lane = 1; lane < WIDE_LANES; lane++)
        sum += sums[lane];
    return sum;
}

/* Every path passes exactly one of the entries, so their total stands in for the likelihood. Dividing by it
 * cancels the rounding that the recursions have gathered. */
LEVEL static double weigh(double *first, double *second, size_t count, bool exact) {
    double peak = peak_of_both(first, second, count);
    if (peak == LOG_ZERO)
        return 0;
    if (exact) {
        for (size_t i = 0; i < count; i++) {
            first[i] = exp(first[i] - peak);
            second[i] = exp(second[i] - peak);
        }
    } else {
        INDEPENDENT for (size_t i = 0; i < count; i++) {
            first[i] = quick_exp((float)(first[i] - peak));
            second[i] = quick_exp((float)(second[i] - peak));
        }
    }
    return 1 / sum_of_both(first, second, count);
}

LEVEL static void add(const double *first, const double *second, size_t count, double *sums) {
    for (size_t i = 0; i < count; i += WIDE_LANES)
        store_doubles(sums + i, load_doubles(first + i) + load_doubles(second + i));
}

/* The sum of the two ways into a blank is also two of the three ways into the label after it. */
VECTOR void ctc_sum_loop(ctc_step step, size_t count, ctc_states arrived, bool exact) {
    INDEPENDENT for (size_t i = 0; i < count; i++) {
        double blank = step.before.blanks[i], both = log_add(blank, step.labels_behind[i], exact);
        arrived.blanks[i] = both;
        step.after.blanks[i] = both + step.blank_emission;
        arrived.labels[i] = chosen((uint64_t)step.may_skip[i], both, blank);
    }
    INDEPENDENT for (size_t i = 0; i < count; i++) {
        double label = log_add(step.before.labels[i], arrived.labels[i], exact);
        arrived.labels[i] = label;
        step.after.labels[i] = label + step.label_emissions[i];
    }
}

LEVEL static void ctc_sum(const ctc_step *step, size_t count, ctc_states arrived, bool exact) {
    if (exact)
        ctc_sum_loop(*step, count, arrived, true);
    else
        ctc_sum_loop(*step, count, arrived, false);
}

/* One step of Viterbi's recursion. A tie goes to the shortest move. */
LEVEL static void ctc_best(const ctc_step *given, size_t count, uint8_t *moves) {
    const ctc_step step = *given;
    const wide_masks masked = (wide_masks)((doubles){0} + LOG_ZERO);
    for (size_t i = 0; i < count; i += WIDE_LANES) {
        doubles blank = load_doubles(step.before.blanks + i), label = load_doubles(step.before.labels + i);
        doubles behind = load_doubles(step.labels_behind + i), near = greater_doubles(blank, label);
        wide_masks may_skip;
        memcpy(&may_skip, step.may_skip + i, sizeof may_skip);
        doubles far = (doubles)((may_skip & (wide_masks)behind) | (~may_skip & masked));
        wide_masks bits = ((behind > blank) & CTC_BLANK_STEPS) | ((blank > label) & CTC_LABEL_STEPS) |
                          ((far > near) & CTC_LABEL_SKIPS);
        store_lowest_bytes(moves + i, bits);
        store_doubles(step.after.blanks + i, greater_doubles(behind, blank) + step.blank_emission);
        store_doubles(step.after.labels + i,
                      greater_doubles(far, near) + load_doubles(step.label_emissions + i));
    }
}

VECTOR void rnnt_forward_loop(rnnt_arcs entering, rnnt_arcs arcs, size_t count, double *sums,
                              rnnt_arcs leaving, bool exact) {
    INDEPENDENT for (size_t i = 0; i < count; i++) {
        double sum = log_add(entering.blanks[i], entering.labels[i], exact);
        sums[i] = sum;
        leaving.blanks[i] = sum + arcs.blanks[i];
        leaving.labels[i] = sum + arcs.labels[i];
    }
}

LEVEL static void rnnt_forward(rnnt_arcs entering, rnnt_arcs arcs, size_t count, double *sums,
                               rnnt_arcs leaving, bool exact) {
    if (exact)
        rnnt_forward_loop(entering, arcs, count, sums, leaving, true);
    else
        rnnt_forward_loop(entering, arcs, count, sums, leaving, false);
}

VECTOR void rnnt_backward_loop(const double *later, rnnt_arcs arcs, size_t count, double *sums, bool exact) {
    INDEPENDENT for (size_t i = 0; i < count; i++) {
        sums[i] = log_add(arcs.blanks[i] + later[i], arcs.labels[i] + later[i + 1], exact);
    }
}

LEVEL static void rnnt_backward(const double *later, rnnt_arcs arcs, size_t count, double *sums, bool exact) {
    if (exact)
        rnnt_backward_loop(later, arcs, count, sums, true);
    else
        rnnt_backward_loop(later, arcs, count, sums, false);
}

LEVEL static void rnnt_join(const double *earlier, const double *later, size_t count, rnnt_arcs arcs) {
    for (size_t i = 0; i < count; i += WIDE_LANES) {
        doubles sums = load_doubles(earlier + i);
        store_doubles(arcs.blanks + i, sums + (load_doubles(arcs.blanks + i) + load_doubles(later + i)));
        store_doubles(arcs.labels + i, sums + (load_doubles(arcs.labels + i) + load_doubles(later + i + 1)));
    }
}

#endif
