/* The descriptors of `rnnt_loss` and `rnnt_simple_loss`. The loss is that of Graves, "Sequence transduction
 * with recurrent neural networks", 2012. The simple loss and the pruning are those of Kuang et al., "Pruned
 * RNN-T for fast, memory-efficient ASR training", 2022. */
#include "kernels/loss/loss.h"

const op rnnt_loss_op = {
    .name = "rnnt_loss",
    .params = loss_params,
    .param_count = LOSS_PARAM_COUNT,
    .results = (const char *const[]){"loss", "grad"},
    .result_count = 2,
    LOSS_OPERATOR(LOSS_RNNT, rnnt_loss_method, rnnt_loss_program),
};

const op rnnt_simple_loss_op = {
    .name = "rnnt_simple_loss",
    .params = simple_loss_params,
    .param_count = LOSS_FASTEMIT,
    .results = (const char *const[]){"loss", "am_grad", "lm_grad", "starts"},
    .result_count = 4,
    LOSS_OPERATOR(LOSS_SIMPLE, rnnt_simple_loss_method, rnnt_simple_loss_program),
};
