/* The host side of the losses on the GPU. An operator gives its stages, and this lays out and steps the
 * batch. */
#ifndef KILN_LOSS_CUDA_BACKEND_H
#define KILN_LOSS_CUDA_BACKEND_H

#include "kernels/loss/cuda/work.h"
#include "kernels/loss/loss.h"

typedef struct loss_program {
    loss_kind kind;
    loss_stage stages[LOSS_MAX_STAGES]; /* up to the first without a launch */

    /* Optional: whether the first shortcut can do a job's items whole. It asks the thread's GPU. */
    bool (*is_small)(const loss_work *work);
} loss_program;

void loss_cuda_measure(op_batch *batch, const loss_program *program);
void loss_cuda_run(op_batch *batch, const loss_program *program);

/* For `blocks_per_item`. */
uint64_t loss_one_block(const loss_work *work);
uint64_t loss_row_blocks(const loss_work *work);
uint64_t loss_sweep_blocks(const loss_work *work);

#endif
