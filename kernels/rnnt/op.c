/* The descriptors of `rnnt_loss`, `rnnt_gradient`, `rnnt_simple_loss` and `rnnt_prune_starts`. The loss is
 * that of Graves, "Sequence transduction with recurrent neural networks", 2012. The simple loss and the
 * pruning are those of Kuang et al., "Pruned RNN-T for fast, memory-efficient ASR training", 2022. The
 * constrained topology is that of Kang et al., "Fast and parallel decoding for transducer", 2022, and the
 * delay penalty that of Kang et al., "Delay-penalized transducer for low-latency streaming ASR", 2022. */
#include "kernels/loss/loss.h"

const op rnnt_loss_op = {
    .name = "rnnt_loss",
    .params = loss_params,
    .param_count = LOSS_LM,
    .results = (const char *const[]){"loss", "grad", "factors"},
    .result_count = 3,
    LOSS_OPERATOR(LOSS_RNNT, rnnt_loss_method, rnnt_loss_program),
};

const op rnnt_gradient_op = {
    .name = "rnnt_gradient",
    .params = gradient_params,
    .param_count = LOSS_PARAM_COUNT,
    .results = (const char *const[]){"grad"},
    .result_count = 1,
    LOSS_OPERATOR(LOSS_RNNT, rnnt_gradient_method, rnnt_gradient_program),
};

const op rnnt_simple_loss_op = {
    .name = "rnnt_simple_loss",
    .params = simple_loss_params,
    .param_count = LOSS_DURATIONS,
    .results = (const char *const[]){"loss", "am_grad", "lm_grad", "starts", "blank_occupancies",
                                     "label_occupancies"},
    .result_count = 6,
    LOSS_OPERATOR(LOSS_SIMPLE, rnnt_simple_loss_method, rnnt_simple_loss_program),
};

const op rnnt_prune_starts_op = {
    .name = "rnnt_prune_starts",
    .params = pruning_params,
    .param_count = LOSS_LM_ONLY_SCALE,
    .results = (const char *const[]){"starts"},
    .result_count = 1,
    LOSS_OPERATOR(LOSS_PRUNING, rnnt_prune_starts_method, rnnt_prune_starts_program),
};
