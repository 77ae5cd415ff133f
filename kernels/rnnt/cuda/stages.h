/* The kernels of RNN-T. */
#ifndef KILN_RNNT_CUDA_STAGES_H
#define KILN_RNNT_CUDA_STAGES_H

#include "kernels/loss/cuda/work.h"

enum { RNNT_NODES_PER_BLOCK = 8 * LOSS_THREADS };

#ifdef __cplusplus
extern "C" {
#endif

/* Closes every node, for pruned logits to open theirs. */
void rnnt_launch_close(const loss_launch *part);

void rnnt_launch_arcs(const loss_launch *part);
void rnnt_launch_sweep(const loss_launch *part);

/* Writes the losses, and finds the anchors. */
void rnnt_launch_settle(const loss_launch *part);

void rnnt_launch_gradient(const loss_launch *part);

void simple_launch_peaks(const loss_launch *part);
void simple_launch_arcs(const loss_launch *part);
void simple_launch_flows(const loss_launch *part);
void simple_launch_totals(const loss_launch *part);
void simple_launch_gradients(const loss_launch *part);
void simple_launch_windows(const loss_launch *part);
void simple_launch_starts(const loss_launch *part);

#ifdef __cplusplus
}
#endif

#endif
