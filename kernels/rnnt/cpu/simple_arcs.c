/* The simple loss's normalisers, and from them its arcs. */
#include "kernels/rnnt/cpu/simple.h"
#include "kernels/rnnt/smoothing.h"

/* Underflowed terms are negligible beside a product of this size, and sums of its reciprocal stay finite. */
#define MIN_PRODUCT 1e-250

void simple_exponentials(const loss_simd *simd, const simple_side *side, loss_range rows,
                         uint32_t first_class, loss_tile tile) {
    const loss_block piece = loss_some_classes(side->values, first_class, LOSS_TILE);
    for (uint32_t row = rows.first; row < rows.end; row++) {
        double *values = tile[row - rows.first];
        loss_read_row(simd, &piece, row, side->norms[row].shift, values);
        simd->exp_each(values, piece.classes);
        memset(values + piece.classes, 0, (LOSS_TILE - piece.classes) * sizeof *values);
    }
}

static void multiply_sides(const simple_work *work, loss_range frames, loss_range nodes, loss_tile products) {
    const loss_item *item = &work->lattice.item;
    _Alignas(64) loss_tile by_row, by_class = {0};
    for (uint32_t first = 0; first < item->problem->classes && loss_goes_on(item); first += LOSS_TILE) {
        uint32_t classes = LESSER(item->problem->classes - first, LOSS_TILE);
        simple_exponentials(item->simd, &work->lm, nodes, first, by_row);
        for (uint32_t column = 0; column < classes; column++)
            for (uint32_t row = 0; row < nodes.end - nodes.first; row++)
                by_class[column][row] = by_row[row][column];
        simple_exponentials(item->simd, &work->am, frames, first, by_row);
        loss_matrix am = {by_row[0], LOSS_TILE, 1, frames.end - frames.first, classes};
        item->simd->multiply(&am, by_class, nodes.end - nodes.first, products);
    }
}

static loss_norm direct_norm(const simple_work *work, uint32_t frame, uint32_t node) {
    const loss_item *item = &work->lattice.item;
    loss_row_sum sum = {LOG_ZERO, 0};
    for (uint32_t column = 0; column < item->problem->classes && loss_goes_on(item); column++)
        sum = loss_join_sums(sum, (loss_row_sum){simple_logit(work, frame, node, column), 0});
    return (loss_norm){loss_row_shift(item->problem, sum), loss_row_log_sum(item->problem, sum)};
}

static double shifted(const simple_side *side, uint32_t row, uint32_t column) {
    return loss_read(&side->values, row, column) - side->norms[row].shift;
}

static double smoothed(const simple_work *work, uint32_t frame, uint32_t node, uint32_t column,
                       double joint) {
    const loss_item *item = &work->lattice.item;
    return smoothing_arc(item->problem, item->index, frame, column, joint,
                         smoothing_side_arc(item->problem, true, item->index, node, column));
}

static void set_node(simple_work *work, uint32_t frame, uint32_t node, double product) {
    const loss_item *item = &work->lattice.item;
    const uint32_t blank = item->problem->blank, label = rnnt_label_at(item, node);
    const size_t at = simple_node_at(work, frame, node);
    loss_pair arcs;
    if (product >= MIN_PRODUCT) {
        double log_sum = log(product);
        work->products[at] = product;
        arcs.blank = shifted(&work->am, frame, blank) + shifted(&work->lm, node, blank) - log_sum;
        arcs.label = shifted(&work->am, frame, label) + shifted(&work->lm, node, label) - log_sum;
    } else {
        loss_norm norm = work->direct_norms[at] = direct_norm(work, frame, node);
        work->products[at] = 0;
        work->has_direct_nodes = true;
        arcs.blank = loss_log_probability(simple_logit(work, frame, node, blank), norm);
        arcs.label = loss_log_probability(simple_logit(work, frame, node, label), norm);
    }
    if (item->problem->smoothing.joint_scale < 1)
        arcs = (loss_pair){smoothed(work, frame, node, blank, arcs.blank),
                           smoothed(work, frame, node, label, arcs.label)};
    rnnt_set_arcs(&work->lattice, frame, node, arcs);
}

static void gather_tile(simple_work *work, loss_range frames, loss_range nodes) {
    _Alignas(64) loss_tile products = {0};
    multiply_sides(work, frames, nodes, products);
    for (uint32_t frame = frames.first; frame < frames.end; frame++) {
        const loss_range open = rnnt_open_nodes(&work->lattice, frame);
        for (uint32_t node = GREATER(nodes.first, open.first); node < LESSER(nodes.end, open.end); node++)
            set_node(work, frame, node, products[frame - frames.first][node - nodes.first]);
    }
}

void simple_gather_arcs(void *context, loss_part part) {
    simple_work *work = context;
    const loss_item *item = &work->lattice.item;
    const loss_range frames = loss_part_range(part, item->nonfinite ? 0 : item->lengths.frames);
    const uint32_t nodes = item->lengths.labels + 1;
    for (uint32_t frame = frames.first; frame < frames.end && loss_goes_on(item); frame += LOSS_TILE)
        for (uint32_t node = 0; node < nodes && loss_goes_on(item); node += LOSS_TILE)
            gather_tile(work, simple_tile_from(frame, frames.end), simple_tile_from(node, nodes));
}
