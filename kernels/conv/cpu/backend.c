/* The convolutions on the CPU: chooses how each result is summed. */
#include "kernels/conv/conv.h"
#include "kernels/conv/cpu/pass.h"

/* Below this, waking other threads costs more than it saves. */
#define MIN_PARALLEL_COST_US 200.0

static bool is_wanted(const conv_problem *problem, conv_result result) {
    const bool wanted[] = {!problem->backward, problem->wants_dx, problem->wants_dw, problem->wants_db};
    if (!wanted[result])
        return false;
    const conv_matrix first = conv_gemm_of(problem, result, 0, 0).result;
    return conv_index_size(&first.rows) > 0 && conv_index_size(&first.columns) > 0;
}

static conv_pass pass_of(const op_batch *batch, const op_job *job, const conv_problem *problem,
                         conv_result result) {
    return (conv_pass){
        .job = job,
        .thread_pool = job->cost_us[BACKEND_CPU] < MIN_PARALLEL_COST_US ? NULL : batch->thread_pool,
        .simd = CPU_PICK(batch->thread_pool->level, &conv_simd_portable, &conv_simd_avx2, &conv_simd_avx512),
        .problem = problem,
        .result = result,
        .real = problem->in_float64 ? KILN_F64 : KILN_F32};
}

/* The weights' values can send a depthwise layer to GEMMs, so there is room for those too. */
void conv_cpu_measure(op_batch *batch) {
    size_t *wanted = &batch->memory[OP_WORKSPACE].wanted;
    for (size_t i = 0; i < batch->count; i++) {
        const conv_problem problem = conv_problem_of(batch->jobs[i]);
        for (conv_result result = CONV_RESULT_Y; result <= CONV_RESULT_DB; result++) {
            if (!is_wanted(&problem, result))
                continue;
            const conv_pass pass = pass_of(batch, batch->jobs[i], &problem, result);
            arena of_gemms = {0}, of_windows = {0};
            conv_sum_gemms(&pass, &of_gemms);
            conv_sum_depthwise(&pass, &of_windows);
            *wanted = GREATER(*wanted, GREATER(of_gemms.used, of_windows.used));
        }
    }
}

void conv_cpu_run(op_batch *batch) {
    op_job *job = batch->jobs[batch->slice];
    const conv_problem problem = conv_problem_of(job);
    for (conv_result result = CONV_RESULT_Y; result <= CONV_RESULT_DB; result++) {
        arena memory = {batch->memory[OP_WORKSPACE].data, 0};
        const conv_pass pass = pass_of(batch, job, &problem, result);
        if (is_wanted(&problem, result) && !conv_sum_depthwise(&pass, &memory))
            conv_sum_gemms(&pass, &memory);
    }
    job->finished = true;
}
