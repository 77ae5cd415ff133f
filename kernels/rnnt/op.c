/* The descriptors of `rnnt_loss` and `rnnt_simple_loss`. The loss is that of Graves, "Sequence transduction
 * with recurrent neural networks", 2012. The simple loss and the pruning are those of Kuang et al., "Pruned
 * RNN-T for fast, memory-efficient ASR training", 2022. */
#include "kernels/rnnt/rnnt.h"

static bool plan_loss(op_job *job) {
    return loss_plan(job, LOSS_RNNT);
}

static bool sample_loss(op_job *job, unsigned index) {
    return loss_sample(job, index, LOSS_RNNT);
}

const op rnnt_loss_op = {
    .name = "rnnt_loss",
    .params = loss_params,
    .param_count = LOSS_PARAM_COUNT,
    .results = (const char *const[]){"loss", "grad"},
    .result_count = 2,
    .routed_by_shape = true,
    .mirrors_regions = true,
    .plan = plan_loss,
    .sample = sample_loss,
    .backends[BACKEND_CPU] = {rnnt_loss_cpu_measure, rnnt_loss_cpu_run},
    .backends[BACKEND_CUDA] = {OP_IF_CUDA(rnnt_loss_cuda_measure, rnnt_loss_cuda_run)},
};

static bool plan_simple(op_job *job) {
    return loss_plan(job, LOSS_SIMPLE);
}

static bool sample_simple(op_job *job, unsigned index) {
    return loss_sample(job, index, LOSS_SIMPLE);
}

const op rnnt_simple_loss_op = {
    .name = "rnnt_simple_loss",
    .params = simple_loss_params,
    .param_count = LOSS_FASTEMIT,
    .results = (const char *const[]){"loss", "am_grad", "lm_grad", "starts"},
    .result_count = 4,
    .routed_by_shape = true,
    .mirrors_regions = true,
    .plan = plan_simple,
    .sample = sample_simple,
    .backends[BACKEND_CPU] = {rnnt_simple_loss_cpu_measure, rnnt_simple_loss_cpu_run},
    .backends[BACKEND_CUDA] = {OP_IF_CUDA(rnnt_simple_loss_cuda_measure, rnnt_simple_loss_cuda_run)},
};
