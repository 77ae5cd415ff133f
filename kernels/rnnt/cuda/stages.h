/* The kernels of RNN-T. */
#ifndef KILN_RNNT_CUDA_STAGES_H
#define KILN_RNNT_CUDA_STAGES_H

#include "kernels/loss/cuda/work.h"

enum { RNNT_PATCH = 16 };

PORTABLE uint64_t rnnt_factor_blocks(const loss_work *work) {
    const loss_problem *problem = &work->problem;
    return problem->gives_factors
               ? divide_up(problem->frames, RNNT_PATCH) * divide_up(problem->rows, RNNT_PATCH)
               : 0;
}

EXTERN_C_BEGIN

/* Masks every node, so that only those with pruned logits get arcs. */
void rnnt_launch_mask(const loss_launch *part);

void rnnt_launch_arcs(const loss_launch *part);

/* Makes the lattice of a topology or a delay penalty. */
void rnnt_launch_alter_arcs(const loss_launch *part);

void rnnt_launch_alpha_beta(const loss_launch *part);

/* Writes the losses, and finds the log_totals that normalize the occupancies. */
void rnnt_launch_normalize(const loss_launch *part);

void rnnt_launch_occupancies(const loss_launch *part);
void rnnt_launch_factors(const loss_launch *part);
void rnnt_launch_gradient(const loss_launch *part);

void rnnt_launch_windows(const loss_launch *part);
void rnnt_launch_starts(const loss_launch *part);

void simple_launch_peaks(const loss_launch *part);
void simple_launch_arcs(const loss_launch *part);
void simple_launch_occupancies(const loss_launch *part);
void simple_launch_totals(const loss_launch *part);
void simple_launch_gradients(const loss_launch *part);

/* These are the passes of kernels/rnnt/smoothing.h. */
void simple_launch_lm_norms(const loss_launch *part);
void simple_launch_unigram(const loss_launch *part);
void simple_launch_am_norms(const loss_launch *part);
void simple_launch_unigram_grad(const loss_launch *part);
void simple_launch_lm_shares(const loss_launch *part);

EXTERN_C_END

#endif
