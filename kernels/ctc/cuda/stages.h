/* The kernels of CTC. */
#ifndef KILN_CTC_CUDA_STAGES_H
#define KILN_CTC_CUDA_STAGES_H

#include "kernels/loss/cuda/work.h"

/* Viterbi's backpointers for the two states at one u. */
enum { CTC_BLANK_MOVED = 1, CTC_LABEL_MOVED = 2, CTC_LABEL_SKIPPED = 4 };

EXTERN_C_BEGIN

/* Does all the later stages' work for the items that it can, and leaves the others untouched. */
void ctc_launch_fused(const loss_launch *part);
bool ctc_fits_fused(const loss_work *work);

/* Keeps the columns that the lattice needs, and writes the softmax as the gradient. */
void ctc_launch_emissions(const loss_launch *part);

/* Does the next two stages' work for the items that the scaled recursions get right. */
void ctc_launch_scaled_forward_backward(const loss_launch *part);

void ctc_launch_alpha_beta(const loss_launch *part);

/* Writes the losses, and subtracts the occupancies from the gradient's blank and label entries. */
void ctc_launch_occupancies(const loss_launch *part);

void ctc_launch_viterbi(const loss_launch *part);
void ctc_launch_backtrace(const loss_launch *part);

EXTERN_C_END

#endif
