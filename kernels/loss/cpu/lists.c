/* Validates a job's lengths, labels, starts and durations as it copies them. */
#include "kernels/loss/cpu/lists.h"

loss_lists loss_lists_lay_out(arena *memory, const loss_problem *problem) {
    loss_lists lists = {0};
    lists.lengths = ARENA_TAKE(memory, loss_lengths, problem->items);
    lists.labels = ARENA_TAKE(memory, uint32_t,
                              problem->concatenated ? problem->all_labels
                                                    : (size_t)problem->items * problem->max_labels);
    lists.first_labels = ARENA_TAKE(memory, size_t, problem->items);
    if (problem->kind == LOSS_RNNT && problem->starts.present)
        lists.starts = ARENA_TAKE(memory, uint32_t, (size_t)problem->items * problem->frames);
    lists.durations = ARENA_TAKE(memory, uint32_t, problem->duration_count);
    return lists;
}

static loss_status copy_item(const loss_lists *lists, const op_job *job, const loss_problem *problem,
                             uint32_t item, size_t *copied) {
    const uint32_t first = problem->concatenated ? (uint32_t)*copied : 0;
    loss_status status = loss_check_lengths(problem, item, first);
    uint32_t *labels = lists->labels + (lists->first_labels[item] = *copied);
    if (status.kind == LOSS_VALID || status.kind == LOSS_BAD_PRUNE_WIDTH)
        *copied += status.lengths.labels;
    if (status.kind != LOSS_VALID)
        return status;
    loss_lengths lengths = lists->lengths[item] = status.lengths;
    for (uint32_t position = 0; problem->labels.present && position < lengths.labels && !op_job_stopped(job);
         position++) {
        int64_t label = loss_list_read(&problem->labels, item, first + position);
        if (!loss_is_label(problem, label))
            return (loss_status){LOSS_BAD_LABEL, item, first + position, label, lengths};
        labels[position] = (uint32_t)label;
    }
    for (uint32_t frame = 0; lists->starts && frame < lengths.frames && !op_job_stopped(job); frame++) {
        int64_t start = loss_list_read(&problem->starts, item, frame);
        if (start < 0)
            return (loss_status){LOSS_BAD_START, item, frame, start, lengths};
        lists->starts[(size_t)item * problem->frames + frame] = loss_bounded_start(start, lengths.labels);
    }
    if (item == 0 && problem->kind == LOSS_TDT)
        loss_copy_durations(problem, lists->durations, &status);
    return status;
}

bool loss_lists_copy(const loss_lists *lists, op_job *job, const loss_problem *problem) {
    loss_status chosen = {.kind = LOSS_VALID};
    size_t copied = 0;
    for (uint32_t item = 0; item < problem->items && !op_job_stopped(job); item++) {
        loss_status status = copy_item(lists, job, problem, item, &copied);
        if (status.kind != LOSS_VALID &&
            (chosen.kind == LOSS_VALID || loss_error_rank(&status) < loss_error_rank(&chosen)))
            chosen = status;
    }
    if (chosen.kind != LOSS_VALID)
        loss_describe_status(problem, &chosen, &job->err);
    return chosen.kind == LOSS_VALID && !op_job_stopped(job);
}
