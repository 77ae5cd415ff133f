/* RNN-T with every node's logits written out, whether they were given whole, pruned or as am and lm. */
#include "tests/ops/loss_case.h"
#include "tests/support/testing.h"

typedef struct node {
    int64_t row; /* of the item's logits; -1 if it is closed */
    double blank, label, alpha, beta, blank_flow, label_flow;
} node;

typedef struct lattice {
    const loss_case *asked;
    int64_t item, frames, u_count;
    node *nodes;
    double *row; /* one node's log-probabilities */
} lattice;

static int64_t label_of(const lattice *self, int64_t u) {
    return u + 1 < self->u_count ? (int64_t)self->asked->labels[self->item * self->asked->max_labels + u]
                                 : -1;
}

static bool load_row(const lattice *self, int64_t t, int64_t u) {
    const loss_case *asked = self->asked;
    int64_t classes = asked->classes, rows = asked->frames * (asked->lm ? 1 : asked->rows);
    const double *logits =
        asked->logits + (self->item * rows + self->nodes[t * self->u_count + u].row) * classes;
    bool sound = true;
    for (int64_t v = 0; v < classes; v++) {
        double lm = asked->lm ? asked->lm[(self->item * asked->rows + u) * classes + v] : 0;
        sound &= lm < INFINITY && logits[v] < INFINITY;
        self->row[v] = logits[v] + lm;
    }
    return plain_log_softmax(self->row, classes, asked->normalized, &(double){0}) && sound;
}

static bool load_arcs(const lattice *self) {
    const loss_case *asked = self->asked;
    bool sound = true;
    for (int64_t i = 0; i < self->frames * self->u_count; i++) {
        int64_t t = i / self->u_count, u = i % self->u_count;
        int64_t j = u - (asked->starts ? (int64_t)asked->starts[self->item * asked->frames + t] : 0);
        node *at = &self->nodes[i];
        *at = (node){asked->lm ? t : j >= 0 && j < asked->rows ? t * asked->rows + j : -1,
                     LOG_ZERO,
                     LOG_ZERO,
                     0,
                     0,
                     0,
                     0};
        if (at->row < 0)
            continue;
        sound &= load_row(self, t, u);
        at->blank = self->row[asked->blank];
        at->label = label_of(self, u) >= 0 ? self->row[label_of(self, u)] : LOG_ZERO;
    }
    return sound;
}

static double find_flows(const lattice *self) {
    int64_t u_count = self->u_count, count = self->frames * u_count;
    node *nodes = self->nodes;
    for (int64_t i = 0; i < count; i++)
        nodes[i].alpha =
            i == 0
                ? 0
                : plain_log_add(i >= u_count ? nodes[i - u_count].alpha + nodes[i - u_count].blank : LOG_ZERO,
                                i % u_count ? nodes[i - 1].alpha + nodes[i - 1].label : LOG_ZERO);
    double likelihood = nodes[count - 1].alpha + nodes[count - 1].blank;
    for (int64_t i = count - 1; i >= 0 && likelihood > LOG_ZERO; i--) {
        double blank = nodes[i].blank + (i + u_count < count ? nodes[i + u_count].beta
                                         : i == count - 1    ? 0
                                                             : LOG_ZERO);
        double label = (i + 1) % u_count ? nodes[i].label + nodes[i + 1].beta : LOG_ZERO;
        nodes[i].beta = plain_log_add(blank, label);
        nodes[i].blank_flow = exp(nodes[i].alpha + blank - likelihood);
        nodes[i].label_flow = exp(nodes[i].alpha + label - likelihood);
    }
    return likelihood;
}

static void add_gradients(const lattice *self, bool sound, loss_answer *answer) {
    const loss_case *asked = self->asked;
    for (int64_t i = 0; i < self->frames * self->u_count; i++) {
        const node *at = &self->nodes[i];
        int64_t u = i % self->u_count;
        if (at->row < 0)
            continue;
        load_row(self, i / self->u_count, u);
        double blank = at->blank_flow, label = at->label_flow * (1 + asked->fastemit);
        for (int64_t v = 0; v < asked->classes; v++) {
            double grad = (asked->normalized ? 0 : exp(self->row[v]) * (blank + label)) -
                          (v == asked->blank        ? blank
                           : v == label_of(self, u) ? label
                                                    : 0);
            grad = !sound ? NAN : asked->clamp > 0 ? fmax(fmin(grad, asked->clamp), -asked->clamp) : grad;
            answer->grad[at->row * asked->classes + v] += grad;
            if (asked->lm)
                answer->lm_grad[u * asked->classes + v] += grad;
        }
    }
}

static void choose_starts(const lattice *self, loss_answer *answer) {
    int32_t width = (int32_t)self->asked->width, last = GREATER((int32_t)self->u_count - width, 0),
            *starts = answer->starts;
    for (int64_t t = 0; t + 1 < self->frames && last > 0; t++) {
        const node *nodes = self->nodes + t * self->u_count;
        double best = LOG_ZERO, second = LOG_ZERO;
        for (int32_t k = 0; k <= last; k++) {
            double worth = k > 0 ? -nodes[k - 1].label_flow : 0;
            for (int32_t j = 0; j < width; j++)
                worth += nodes[k + j].blank_flow;
            second = fmax(second, fmin(best, worth));
            starts[t] = worth > best ? k : starts[t];
            best = fmax(best, worth);
        }
        answer->starts_are_close |= best > 0 && best - second < 1e-5;
    }
    starts[self->frames - 1] = last;
    for (int64_t t = self->frames - 2; t >= 0; t--)
        starts[t] = LESSER(starts[t], starts[t + 1]);
    for (int64_t t = self->frames - 2; t >= 0; t--)
        starts[t] = GREATER(starts[t], starts[t + 1] - (width - 1));
    for (int64_t t = 0; t < self->asked->frames; t++)
        starts[t] = t < self->frames ? (int32_t)LESSER(starts[t], t * (width - 1)) : starts[t - 1];
}

void rnnt_reference(const loss_case *asked, int64_t item, loss_answer *answer) {
    lattice self = {asked, item, (int64_t)asked->input_lengths[item], (int64_t)asked->label_lengths[item] + 1,
                    NULL,  NULL};
    answer->loss = INFINITY;
    if (self.frames == 0) {
        for (int64_t i = 0; asked->lm && i < self.u_count * asked->classes; i++)
            if (!(asked->lm[item * asked->rows * asked->classes + i] < INFINITY))
                answer->loss = NAN;
        for (int64_t i = 0; isnan(answer->loss) && i < self.u_count * asked->classes; i++)
            answer->lm_grad[i] = NAN;
        return;
    }
    self.nodes = test_memory((size_t)(self.frames * self.u_count), sizeof *self.nodes);
    self.row = test_memory((size_t)asked->classes, sizeof *self.row);
    bool sound = load_arcs(&self);
    answer->loss = sound ? -find_flows(&self) : NAN;
    add_gradients(&self, sound, answer);
    if (asked->lm && asked->width > 0)
        choose_starts(&self, answer);
    free(self.nodes);
    free(self.row);
}
