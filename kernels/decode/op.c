/* The descriptor of `ctc_decode`. Its prefix beam search is that of Hannun et al., "First-pass large
 * vocabulary continuous speech recognition using bi-directional recurrent DNNs", 2014. */
#include "kernels/loss/loss.h"

const op ctc_decode_op = {
    .name = "ctc_decode",
    .params = decode_params,
    .param_count = LOSS_FACTORS,
    .results = (const char *const[]){"scores", "tokens", "frames", "lengths"},
    .result_count = 4,
    LOSS_OPERATOR(LOSS_DECODE, ctc_decode_method, ctc_decode_program),
};
