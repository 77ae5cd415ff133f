/* The entry points of the RNN-T operators. */
#ifndef KILN_RNNT_RNNT_H
#define KILN_RNNT_RNNT_H

#include "kernels/loss/loss.h"

void rnnt_loss_cpu_measure(op_batch *batch);
void rnnt_loss_cpu_run(op_batch *batch);
void rnnt_loss_cuda_measure(op_batch *batch);
void rnnt_loss_cuda_run(op_batch *batch);

void rnnt_simple_loss_cpu_measure(op_batch *batch);
void rnnt_simple_loss_cpu_run(op_batch *batch);
void rnnt_simple_loss_cuda_measure(op_batch *batch);
void rnnt_simple_loss_cuda_run(op_batch *batch);

#endif
