/* An item's TDT lattice, in which a node has a blank arc and a label arc for each duration.
 *
 * Every arc leads to a later diagonal t + u, so a diagonal's nodes do not depend on each other. A diagonal is
 * stored in a row, which it shares with the diagonal T later, since they cover different values of u. The
 * sums are taken in float64 throughout, because a path can skip any diagonal, which leaves no total to cancel
 * their drift with. */
#ifndef KILN_TDT_LATTICE_H
#define KILN_TDT_LATTICE_H

#include "kernels/rnnt/factors.h"

typedef struct tdt_lattice {
    loss_pair *arcs;        /* [row, duration, width]: log-probabilities */
    double *alphas, *betas; /* [row, width] */
    const uint32_t *durations;
    uint32_t duration_count, width;
    loss_lengths lengths;
} tdt_lattice;

typedef struct tdt_node {
    uint32_t frame, u, row;
} tdt_node;

PORTABLE tdt_node tdt_node_at(const tdt_lattice *lattice, uint32_t frame, uint32_t u) {
    const tdt_node node = {frame, u, (frame + u) % lattice->lengths.frames};
    return node;
}

PORTABLE uint64_t tdt_cell(const tdt_lattice *lattice, uint32_t row, uint32_t u) {
    return (uint64_t)row * lattice->width + u;
}

PORTABLE loss_pair *tdt_arcs_at(const tdt_lattice *lattice, uint32_t row, uint32_t u, uint32_t k) {
    return lattice->arcs + ((uint64_t)row * lattice->duration_count + k) * lattice->width + u;
}

/* The result is a row only where `distance` is at most T. */
PORTABLE uint32_t tdt_row_after(const tdt_lattice *lattice, uint32_t row, uint32_t distance) {
    return row + distance - (row + distance >= lattice->lengths.frames ? lattice->lengths.frames : 0);
}

/* A lone load under a condition needs no branch on a GPU, so all of a node's loads are in flight together. */
PORTABLE double tdt_load_if(bool exists, const double *values, uint64_t index, double otherwise) {
    return exists ? values[index] : otherwise;
}

/* The paths from the start that enter a node by a blank, and by a label, of duration number k. */
PORTABLE loss_pair tdt_entering(const tdt_lattice *lattice, tdt_node node, uint32_t k) {
    const uint32_t frames = lattice->lengths.frames, duration = LESSER(lattice->durations[k], node.frame);
    const bool fits = duration == lattice->durations[k], by_blank = fits && duration > 0,
               by_label = fits && node.u > 0;
    const uint32_t blank_row = tdt_row_after(lattice, node.row, frames - duration),
                   label_row = tdt_row_after(lattice, node.row, frames - duration - 1),
                   before = node.u - (node.u > 0);
    const double start = node.frame == 0 && node.u == 0 && k == 0 ? 0.0 : LOG_ZERO;
    const loss_pair sums = {
        tdt_load_if(by_blank, lattice->alphas, tdt_cell(lattice, blank_row, node.u), start) +
            tdt_load_if(by_blank, &tdt_arcs_at(lattice, blank_row, node.u, k)->blank, 0, 0.0),
        tdt_load_if(by_label, lattice->alphas, tdt_cell(lattice, label_row, before), LOG_ZERO) +
            tdt_load_if(by_label, &tdt_arcs_at(lattice, label_row, before, k)->label, 0, 0.0)};
    return sums;
}

/* The paths to the end that leave a node by a blank, and by a label, of duration number k. */
PORTABLE loss_pair tdt_leaving(const tdt_lattice *lattice, tdt_node node, uint32_t k) {
    const uint32_t duration = lattice->durations[k], left = lattice->lengths.frames - node.frame;
    const bool is_last = node.u == lattice->lengths.labels, fits = duration < left;
    const uint64_t after_blank = tdt_cell(lattice, tdt_row_after(lattice, node.row, duration), node.u),
                   after_label =
                       tdt_cell(lattice, tdt_row_after(lattice, node.row, duration + 1), node.u + 1);
    const loss_pair arcs = *tdt_arcs_at(lattice, node.row, node.u, k);
    const double end = is_last && duration == left ? 0.0 : LOG_ZERO;
    const loss_pair sums = {arcs.blank + tdt_load_if(fits && duration > 0, lattice->betas, after_blank, end),
                            arcs.label +
                                tdt_load_if(fits && !is_last, lattice->betas, after_label, LOG_ZERO)};
    return sums;
}

/* Reads the log-probabilities of a node's durations. Returns false for a NaN or +inf. */
PORTABLE bool tdt_read_durations(const loss_problem *problem, uint32_t item, tdt_node node, double *values) {
    loss_row_sum sum = {LOG_ZERO, 0.0};
    uint32_t greatest = 0;
    bool is_finite = true;
    for (uint32_t k = 0; k < problem->duration_count; k++) {
        values[k] = load_double(problem->logits.data, problem->dtype,
                                rnnt_duration_offset(problem, &problem->logits, item, node.frame, node.u, k));
        is_finite &= values[k] < -LOG_ZERO;
        greatest = values[k] > sum.peak ? k : greatest;
        sum.peak = GREATER(values[k], sum.peak);
    }
    const double shift = loss_row_shift(problem, sum);
    for (uint32_t k = 0; k < problem->duration_count && !problem->normalized; k++)
        sum.rest += k == greatest ? 0.0 : exp(values[k] - shift);
    const double log_sum = loss_row_log_sum(problem, sum);
    for (uint32_t k = 0; k < problem->duration_count; k++)
        values[k] = (values[k] - shift) - log_sum;
    return is_finite;
}

/* `tokens` are the log-probabilities of the node's blank and label. Returns false for a NaN or +inf. */
PORTABLE bool tdt_set_arcs(const tdt_lattice *lattice, const loss_problem *problem, uint32_t item,
                           tdt_node node, loss_pair tokens) {
    double durations[LOSS_MAX_DURATIONS];
    const bool is_finite = tdt_read_durations(problem, item, node, durations);
    for (uint32_t k = 0; k < problem->duration_count; k++) {
        const loss_pair arcs = {(tokens.blank - problem->sigma) + durations[k],
                                (tokens.label - problem->sigma) + durations[k]};
        *tdt_arcs_at(lattice, node.row, node.u, k) = arcs;
    }
    return is_finite;
}

PORTABLE void tdt_fill_durations(const loss_problem *problem, uint32_t item, uint32_t frame, uint32_t u,
                                 double value) {
    for (uint32_t k = 0; k < problem->duration_count; k++)
        rnnt_store_duration(problem, item, frame, u, k, value, 1.0);
}

/* Writes the gradient of a node's durations, and returns the occupancies of its blank and its label. The item
 * must have an alignment. */
PORTABLE loss_pair tdt_finish_node(const tdt_lattice *lattice, const loss_problem *problem, uint32_t item,
                                   tdt_node node, double scale) {
    double taken[LOSS_MAX_DURATIONS], durations[LOSS_MAX_DURATIONS];
    const double before = lattice->alphas[tdt_cell(lattice, node.row, node.u)] - lattice->betas[0];
    loss_pair totals = {0.0, 0.0};
    for (uint32_t k = 0; k < problem->duration_count; k++) {
        const loss_pair leaving = tdt_leaving(lattice, node, k);
        const loss_pair arcs = {loss_occupancy(before + leaving.blank),
                                loss_occupancy(before + leaving.label)};
        taken[k] = arcs.blank + arcs.label;
        totals.blank += arcs.blank;
        totals.label += arcs.label;
    }
    const double through = totals.blank + totals.label;
    if (through > 0 && !problem->normalized) {
        tdt_read_durations(problem, item, node, durations);
        for (uint32_t k = 0; k < problem->duration_count; k++)
            taken[k] -= through * exp(durations[k]);
    }
    for (uint32_t k = 0; k < problem->duration_count; k++)
        rnnt_store_duration(problem, item, node.frame, node.u, k, 0.0 - taken[k], scale);
    return totals;
}

#endif
