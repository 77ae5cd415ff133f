/* The descriptors of `ctc_loss` and `ctc_align`. The loss is that of Graves, Fernández, Gomez and
 * Schmidhuber, "Connectionist temporal classification", 2006. */
#include "kernels/ctc/ctc.h"

static bool plan_loss(op_job *job) {
    return loss_plan(job, LOSS_CTC);
}

static bool sample_loss(op_job *job, unsigned index) {
    return loss_sample(job, index, LOSS_CTC);
}

const op ctc_loss_op = {
    .name = "ctc_loss",
    .params = loss_params,
    .param_count = LOSS_FASTEMIT,
    .results = (const char *const[]){"loss", "grad"},
    .result_count = 2,
    .routed_by_shape = true,
    .mirrors_regions = true,
    .plan = plan_loss,
    .sample = sample_loss,
    .backends[BACKEND_CPU] = {ctc_loss_cpu_measure, ctc_loss_cpu_run},
    .backends[BACKEND_CUDA] = {OP_IF_CUDA(ctc_loss_cuda_measure, ctc_loss_cuda_run)},
};

static bool plan_align(op_job *job) {
    return loss_plan(job, LOSS_ALIGN);
}

static bool sample_align(op_job *job, unsigned index) {
    return loss_sample(job, index, LOSS_ALIGN);
}

const op ctc_align_op = {
    .name = "ctc_align",
    .params = loss_params,
    .param_count = LOSS_GRAD,
    .results = (const char *const[]){"path", "frame_scores", "score"},
    .result_count = 3,
    .routed_by_shape = true,
    .mirrors_regions = true,
    .plan = plan_align,
    .sample = sample_align,
    .backends[BACKEND_CPU] = {ctc_align_cpu_measure, ctc_align_cpu_run},
    .backends[BACKEND_CUDA] = {OP_IF_CUDA(ctc_align_cuda_measure, ctc_align_cuda_run)},
};
