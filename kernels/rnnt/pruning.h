/* The rules by which pruning chooses each frame's window of nodes. */
#ifndef KILN_RNNT_PRUNING_H
#define KILN_RNNT_PRUNING_H

#include "kernels/loss/problem.h"

/* The occupancies of the arcs in one frame, by u. */
typedef struct pruning_frame {
    const void *blanks, *labels;
    int64_t first_blank, first_label, blank_stride, label_stride;
    kiln_dtype dtype;
} pruning_frame;

/* `found` holds the frame's occupancies for the simple loss, and is NULL where the request gives them. */
PORTABLE pruning_frame pruning_frame_of(const loss_problem *problem, uint32_t item, uint32_t frame,
                                        const loss_pair *found) {
    const loss_values *blanks = &problem->blank_occupancies, *labels = &problem->label_occupancies;
    const pruning_frame in_pairs = {found, found, 0, 1, 2, 2, KILN_F64};
    const pruning_frame given = {blanks->data,
                                 labels->data,
                                 loss_row_offset(blanks, item, frame, 0),
                                 loss_row_offset(labels, item, frame, 0),
                                 blanks->row_stride,
                                 labels->row_stride,
                                 problem->dtype};
    return found ? in_pairs : given;
}

/* Each window is summed afresh, since a running sum would break ties by its rounding. */
PORTABLE double pruning_score(const pruning_frame *frame, uint32_t start, uint32_t width) {
    double score = 0;
    for (uint32_t u = start; u < start + width; u++)
        score += load_double(frame->blanks, frame->dtype, frame->first_blank + u * frame->blank_stride);
    if (start > 0)
        score -=
            load_double(frame->labels, frame->dtype, frame->first_label + (start - 1) * frame->label_stride);
    return score;
}

/* The start at which a window ends on an item's last node. */
PORTABLE uint32_t pruning_last_start(const loss_problem *problem, loss_lengths lengths) {
    return lengths.labels + 1 > problem->prune_width ? lengths.labels + 1 - problem->prune_width : 0;
}

/* The most that a start can rise from one frame to the next, with a path through both windows. */
PORTABLE uint32_t pruning_reach(const loss_problem *problem) {
    return problem->topology == LOSS_REGULAR ? problem->prune_width - 1 : 1;
}

/* Writes a node of the simple loss's results. The last row has no label arc. */
PORTABLE void pruning_write_occupancies(const loss_problem *problem, uint32_t item, uint32_t frame,
                                        uint32_t u, loss_pair occupancies) {
    const kiln_dtype dtype = loss_wide_dtype(problem);
    const loss_values *blanks = &problem->blank_occupancies, *labels = &problem->label_occupancies;
    store_double(blanks->data, dtype, loss_row_offset(blanks, item, frame, u), occupancies.blank);
    if (u + 1 < problem->rows)
        store_double(labels->data, dtype, loss_row_offset(labels, item, frame, u), occupancies.label);
}

#endif
