/* The descriptor of `tdt_loss`, the token-and-duration transducer of Xu et al., "Efficient sequence
 * transduction by jointly predicting tokens and durations", 2023. */
#include "kernels/loss/loss.h"

const op tdt_loss_op = {
    .name = "tdt_loss",
    .params = tdt_params,
    .param_count = LOSS_BEAM,
    .results = (const char *const[]){"loss", "grad", "factors"},
    .result_count = 3,
    LOSS_OPERATOR(LOSS_TDT, tdt_loss_method, tdt_loss_program),
};
