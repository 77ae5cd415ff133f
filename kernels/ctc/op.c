/* The descriptors of `ctc_loss` and `ctc_align`. The loss is that of Graves, Fernández, Gomez and
 * Schmidhuber, "Connectionist temporal classification", 2006. */
#include "kernels/loss/loss.h"

const op ctc_loss_op = {
    .name = "ctc_loss",
    .params = loss_params,
    .param_count = LOSS_FASTEMIT,
    .results = (const char *const[]){"loss", "grad"},
    .result_count = 2,
    LOSS_OPERATOR(LOSS_CTC, ctc_loss_method, ctc_loss_program),
};

const op ctc_align_op = {
    .name = "ctc_align",
    .params = loss_params,
    .param_count = LOSS_GRAD,
    .results = (const char *const[]){"path", "frame_scores", "score"},
    .result_count = 3,
    LOSS_OPERATOR(LOSS_ALIGN, ctc_align_method, ctc_align_program),
};
