/* Logits under which every alignment is equally likely, so that losses and gradients come from counting
 * paths; and logits with one alignment planted in them. The blank is 0, and an item's labels all differ. */
#include "tests/stress/soak/example.h"

#include <math.h>

enum { MAX_FRAMES = 100, MAX_LABELS = 16, MAX_SYMBOLS = 40 };

#define GRADIENT_SCALE 0x1p32F
#define LOSS_TOLERANCE 2e-3F
#define GRADIENT_TOLERANCE 2e-4F

typedef struct batch {
    int items, frames, labels, symbols;
    int nodes; /* rows of logits in a frame */
    float scale;
    element *logits, *label_values, *input_lengths, *label_lengths;
} batch;

typedef struct item {
    int frames, labels;
    const element *label;
    size_t first_row;
} item;

static double choose(int n, int k) {
    static double table[MAX_FRAMES + MAX_LABELS + 1][2 * MAX_LABELS + 1];
    for (size_t row = table[0][0] == 0 ? 0 : COUNT_OF(table); row < COUNT_OF(table); row++) {
        table[row][0] = 1;
        for (size_t column = 1; row > 0 && column < COUNT_OF(table[0]); column++)
            table[row][column] = table[row - 1][column - 1] + table[row - 1][column];
    }
    return table[n][k];
}

/* What lies past the lengths keeps the filling, and so does the last symbol, which is too unlikely to count.
 */
static batch begin_batch(example *made, bool transducer) {
    batch all = {.items = random_between(1, 2),
                 .frames = random_between(4, 8),
                 .labels = random_between(0, 3),
                 .symbols = random_between(5, 9),
                 .scale = made->marked ? GRADIENT_SCALE : 1};
    if (made->large) {
        all.items = 2;
        all.frames = transducer ? random_between(24, 30) : random_between(80, MAX_FRAMES);
        all.labels = transducer ? 9 : MAX_LABELS;
        all.symbols = transducer ? 16 : MAX_SYMBOLS;
    }
    all.nodes = transducer ? all.labels + 1 : 1;
    all.logits = example_input(made, "logits", KILN_F32,
                               transducer ? SHAPE(all.items, all.frames, all.nodes, all.symbols)
                                          : SHAPE(all.items, all.frames, all.symbols));
    for (int i = 0; i < all.items * all.frames * all.nodes * all.symbols; i++)
        all.logits[i].real = made->marked ? -2 * MARK : -INFINITY;
    all.label_values = example_input(made, "labels", KILN_I32, SHAPE(all.items, all.labels));
    all.input_lengths = example_input(made, "input_lengths", KILN_I32, SHAPE(all.items));
    all.label_lengths = example_input(made, "label_lengths", KILN_I32, SHAPE(all.items));
    return all;
}

static item begin_item(const batch *all, int index) {
    element *labels = all->label_values + (size_t)index * (size_t)all->labels;
    int usable = all->symbols - 2, first = random_between(0, usable - 1);
    for (int u = 0; u < all->labels; u++)
        labels[u].integer = 1 + (first + u) % usable;
    item one = {.frames = all->frames - random_between(0, 1),
                .labels = random_between(all->labels / 2, all->labels),
                .label = labels,
                .first_row = (size_t)index * (size_t)all->frames * (size_t)all->nodes};
    all->input_lengths[index].integer = one.frames;
    all->label_lengths[index].integer = one.labels;
    return one;
}

static size_t row_at(const batch *all, const item *one, int t, int u) {
    return (one->first_row + (size_t)(t * all->nodes + u)) * (size_t)all->symbols;
}

static void fill_row(const batch *all, element *row) {
    for (int v = 0; v < all->symbols - 1; v++)
        row[v].real = random_float();
}

static void softmax(const batch *all, const element *row, double *probabilities) {
    double sum = 0;
    for (int v = 0; v < all->symbols - 1; v++)
        sum += probabilities[v] = expf(row[v].real);
    for (int v = 0; v < all->symbols - 1; v++)
        probabilities[v] /= sum;
}

typedef double item_maker(const batch *all, const item *one, element *grad);

static void make_loss(example *made, bool transducer, item_maker *make_item) {
    batch all = begin_batch(made, transducer);
    element *scales = example_input(made, "grad_scale", KILN_F32, SHAPE(all.items));
    element *loss = example_result(made, "loss", KILN_F32, SHAPE(all.items), LOSS_TOLERANCE);
    element *grad = example_result(made, "grad", KILN_F32,
                                   transducer ? SHAPE(all.items, all.frames, all.nodes, all.symbols)
                                              : SHAPE(all.items, all.frames, all.symbols),
                                   GRADIENT_TOLERANCE * all.scale);
    for (int index = 0; index < all.items; index++) {
        item one = begin_item(&all, index);
        scales[index].real = all.scale;
        loss[index].real = (float)make_item(&all, &one, grad);
    }
}

/* In each frame the labels are as likely as the blank. There are C(T+U, 2U) paths, and C(t+u, 2u-1) ways to
 * be on label u, counted from 1, at frame t. */
static double make_ctc_item(const batch *all, const item *one, element *grad) {
    double paths = choose(one->frames + one->labels, 2 * one->labels), loss = -log(paths);
    for (int t = 0; t < one->frames; t++) {
        size_t at = row_at(all, one, t, 0);
        double slopes[MAX_SYMBOLS] = {0};
        fill_row(all, all->logits + at);
        for (int u = 0; u < one->labels; u++)
            all->logits[at + (size_t)one->label[u].integer] = all->logits[at];
        softmax(all, all->logits + at, slopes);
        loss -= log(slopes[0]);
        slopes[0] -= 1;
        for (int u = 1, from_end = one->labels; u <= one->labels; u++, from_end--) {
            double share =
                choose(t + u, 2 * u - 1) * choose(one->frames - 1 - t + from_end, 2 * from_end - 1) / paths;
            slopes[one->label[u - 1].integer] -= share;
            slopes[0] += share;
        }
        for (int v = 0; v < all->symbols; v++)
            grad[at + (size_t)v].real = (float)slopes[v] * all->scale;
    }
    return loss;
}

static double lattice_paths(int frames, int labels) {
    return frames < 0 || labels < 0 ? 0 : choose(frames + labels, labels);
}

/* Every node has the same probabilities, and every path takes T blanks and each label once. */
static double make_rnnt_item(const batch *all, const item *one, element *grad) {
    element row[MAX_SYMBOLS] = {0};
    double probabilities[MAX_SYMBOLS] = {0}, paths = lattice_paths(one->frames - 1, one->labels);
    fill_row(all, row);
    softmax(all, row, probabilities);
    double loss = -log(paths) - one->frames * log(probabilities[0]);
    for (int u = 0; u <= one->labels; u++) {
        int label = u < one->labels ? one->label[u].integer : -1;
        loss -= label < 0 ? 0 : log(probabilities[label]);
        for (int t = 0; t < one->frames; t++) {
            double arriving = lattice_paths(t, u) / paths;
            double through = arriving * lattice_paths(one->frames - 1 - t, one->labels - u);
            double by_label = arriving * lattice_paths(one->frames - 1 - t, one->labels - u - 1);
            size_t at = row_at(all, one, t, u);
            float shift = random_float();
            for (int v = 0; v < all->symbols - 1; v++) {
                double taken = v == 0 ? through - by_label : v == label ? by_label : 0;
                all->logits[at + (size_t)v].real = row[v].real + shift;
                grad[at + (size_t)v].real = (float)(probabilities[v] * through - taken) * all->scale;
            }
        }
    }
    return loss;
}

void make_ctc_loss(example *made) {
    make_loss(made, false, make_ctc_item);
}

void make_rnnt_loss(example *made) {
    make_loss(made, true, make_rnnt_item);
}

/* Each frame's likeliest symbol is that of one valid alignment, which is therefore the best. */
void make_alignment(example *made) {
    batch all = begin_batch(made, false);
    element *path = example_result(made, "path", KILN_I32, SHAPE(all.items, all.frames), 0);
    element *scores = example_result(made, "frame_scores", KILN_F32, SHAPE(all.items, all.frames), 1e-4F);
    element *total = example_result(made, "score", KILN_F32, SHAPE(all.items), LOSS_TOLERANCE);
    for (int index = 0; index < all.items; index++, path += all.frames, scores += all.frames) {
        item one = begin_item(&all, index);
        double probabilities[MAX_SYMBOLS] = {0}, sum = 0;
        for (int t = 0, done = 0, symbol = 0; t < one.frames; t++) {
            if (random_between(1, one.frames - t) <= one.labels - done)
                symbol = one.label[done++].integer;
            else if (one_in(2))
                symbol = 0;
            element *row = all.logits + row_at(&all, &one, t, 0);
            fill_row(&all, row);
            row[symbol].real = 2;
            softmax(&all, row, probabilities);
            path[t].integer = symbol;
            sum += scores[t].real = (float)log(probabilities[symbol]);
        }
        for (int t = one.frames; t < all.frames; t++)
            path[t].integer = -1;
        total[index].real = (float)sum;
    }
}
