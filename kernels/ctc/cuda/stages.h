/* The kernels of CTC. */
#ifndef KILN_CTC_CUDA_STAGES_H
#define KILN_CTC_CUDA_STAGES_H

#include "kernels/loss/cuda/work.h"

/* What the best path into a lane's two states did. */
enum { CTC_BLANK_MOVED = 1, CTC_LABEL_MOVED = 2, CTC_LABEL_SKIPPED = 4 };

#ifdef __cplusplus
extern "C" {
#endif

/* Does all the later stages' work for the small items that it can, and leaves the others as they were. */
void ctc_launch_small(const loss_launch *part);
bool ctc_is_small(const loss_work *work);

/* Keeps the columns that the lattice needs, and writes the softmax as the gradient. */
void ctc_launch_emissions(const loss_launch *part);

/* Does the next two stages' work for the narrow items that it can. */
void ctc_launch_shortcut(const loss_launch *part);

void ctc_launch_sweep(const loss_launch *part);

/* Writes the losses, and takes the occupancies off the gradient's blank and label entries. */
void ctc_launch_occupancies(const loss_launch *part);

void ctc_launch_best_sweep(const loss_launch *part);
void ctc_launch_trace(const loss_launch *part);

#ifdef __cplusplus
}
#endif

#endif
