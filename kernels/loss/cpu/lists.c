#include "kernels/loss/cpu/lists.h"

loss_lists loss_lists_lay_out(arena *memory, const loss_problem *problem) {
    loss_lists lists = {0};
    lists.lengths = ARENA_TAKE(memory, loss_lengths, problem->items);
    lists.labels = ARENA_TAKE(memory, uint32_t, (size_t)problem->items * problem->max_labels);
    if (problem->kind == LOSS_RNNT && problem->starts.present)
        lists.starts = ARENA_TAKE(memory, uint32_t, (size_t)problem->items * problem->frames);
    return lists;
}

static loss_fault copy_item(const loss_lists *lists, const op_job *job, const loss_problem *problem,
                            uint32_t item) {
    loss_fault fault = loss_check_lengths(problem, item);
    if (fault.kind != LOSS_SOUND)
        return fault;
    loss_lengths lengths = lists->lengths[item] = fault.lengths;
    for (uint32_t position = 0; position < lengths.labels && !op_job_stopped(job); position++) {
        int64_t label = loss_list_read(&problem->labels, item, position);
        if (!loss_is_label(problem, label))
            return (loss_fault){LOSS_BAD_LABEL, item, position, label, lengths};
        lists->labels[(size_t)item * problem->max_labels + position] = (uint32_t)label;
    }
    for (uint32_t frame = 0; lists->starts && frame < lengths.frames && !op_job_stopped(job); frame++) {
        int64_t start = loss_list_read(&problem->starts, item, frame);
        if (start < 0)
            return (loss_fault){LOSS_BAD_START, item, frame, start, lengths};
        lists->starts[(size_t)item * problem->frames + frame] = loss_bounded_start(start, lengths.labels);
    }
    return fault;
}

bool loss_lists_copy(const loss_lists *lists, op_job *job, const loss_problem *problem) {
    loss_fault chosen = {.kind = LOSS_SOUND};
    for (uint32_t item = 0; item < problem->items && !op_job_stopped(job); item++) {
        loss_fault fault = copy_item(lists, job, problem, item);
        if (fault.kind != LOSS_SOUND &&
            (chosen.kind == LOSS_SOUND || loss_fault_rank(&fault) < loss_fault_rank(&chosen)))
            chosen = fault;
    }
    if (chosen.kind != LOSS_SOUND)
        loss_refuse(job, problem, &chosen);
    return chosen.kind == LOSS_SOUND && !op_job_stopped(job);
}
