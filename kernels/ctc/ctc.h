/* The entry points of the CTC operators. */
#ifndef KILN_CTC_CTC_H
#define KILN_CTC_CTC_H

#include "kernels/loss/loss.h"

void ctc_loss_cpu_measure(op_batch *batch);
void ctc_loss_cpu_run(op_batch *batch);
void ctc_loss_cuda_measure(op_batch *batch);
void ctc_loss_cuda_run(op_batch *batch);

void ctc_align_cpu_measure(op_batch *batch);
void ctc_align_cpu_run(op_batch *batch);
void ctc_align_cuda_measure(op_batch *batch);
void ctc_align_cuda_run(op_batch *batch);

#endif
