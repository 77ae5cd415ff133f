/* CTC by the textbook: 2U + 1 states, and every sum in float64. */
#include "tests/ops/loss_case.h"
#include "tests/support/testing.h"

typedef struct lattice {
    const loss_case *asked;
    int64_t frames, states;
    const double *labels, *logits;
    double *log_probabilities, *shifts;
} lattice;

static int64_t class_of(const lattice *self, int64_t state) {
    return state % 2 ? (int64_t)self->labels[state / 2] : self->asked->blank;
}

static bool is_arc(const lattice *self, int64_t from, int64_t to) {
    return from >= 0 && to < self->states && (to - from < 2 || class_of(self, from) != class_of(self, to));
}

static double emission(const lattice *self, int64_t t, int64_t state) {
    return self->log_probabilities[t * self->asked->classes + class_of(self, state)];
}

static double best_path(const lattice *self, loss_answer *answer) {
    int64_t states = self->states, classes = self->asked->classes;
    double *best = test_memory((size_t)(self->frames * states), sizeof *best);
    int64_t *came = test_memory((size_t)(self->frames * states), sizeof *came);
    for (int64_t t = 0; t < self->frames; t++) {
        for (int64_t s = 0; s < states; s++) {
            double before = t == 0 && s < 2 ? 0 : LOG_ZERO;
            for (int64_t from = s; t > 0 && from >= s - 2; from--)
                if (is_arc(self, from, s) && best[(t - 1) * states + from] > before)
                    before = best[(t - 1) * states + (came[t * states + s] = from)];
            best[t * states + s] = before + (self->logits[t * classes + class_of(self, s)] - self->shifts[t]);
        }
    }
    const double *last = best + (self->frames - 1) * states;
    int64_t state = states > 1 && last[states - 2] >= last[states - 1] ? states - 2 : states - 1;
    double score = last[state] > LOG_ZERO ? 0 : LOG_ZERO;
    for (int64_t t = self->frames - 1; t >= 0 && score > LOG_ZERO; state = came[t-- * states + state]) {
        answer->path[t] = (int32_t)class_of(self, state);
        score += answer->frame_scores[t] = emission(self, t, state);
    }
    free(best);
    free(came);
    return score;
}

static double all_paths(const lattice *self, loss_answer *answer) {
    int64_t frames = self->frames, states = self->states, classes = self->asked->classes;
    double *alpha = test_memory((size_t)(frames * states), sizeof *alpha), likelihood = LOG_ZERO;
    double *beta = test_memory((size_t)(frames * states), sizeof *beta);
    for (int64_t t = 0, back = frames - 1; t < frames; t++, back--) {
        for (int64_t s = 0; s < states; s++) {
            double before = t == 0 && s < 2 ? 0 : LOG_ZERO, after = t == 0 && s >= states - 2 ? 0 : LOG_ZERO;
            for (int64_t step = 0; t > 0 && step <= 2; step++) {
                if (is_arc(self, s - step, s))
                    before = plain_log_add(before, alpha[(t - 1) * states + s - step]);
                if (is_arc(self, s, s + step))
                    after = plain_log_add(after, beta[(back + 1) * states + s + step] +
                                                     emission(self, back + 1, s + step));
            }
            alpha[t * states + s] = before + emission(self, t, s);
            beta[back * states + s] = after;
        }
    }
    for (int64_t s = 0; s < states; s++)
        likelihood = plain_log_add(likelihood, alpha[s] + beta[s]);
    for (int64_t t = 0; t < frames && likelihood > LOG_ZERO; t++) {
        for (int64_t v = 0; v < classes && !self->asked->normalized; v++)
            answer->grad[t * classes + v] = exp(self->log_probabilities[t * classes + v]);
        for (int64_t s = 0; s < states; s++)
            answer->grad[t * classes + class_of(self, s)] -=
                exp(alpha[t * states + s] + beta[t * states + s] - likelihood);
    }
    free(alpha);
    free(beta);
    return likelihood;
}

void ctc_reference(const loss_case *asked, int64_t item, loss_answer *answer) {
    int64_t frames = (int64_t)asked->input_lengths[item], classes = asked->classes;
    lattice self = {asked,
                    frames,
                    2 * (int64_t)asked->label_lengths[item] + 1,
                    asked->labels + item * asked->max_labels,
                    asked->logits + item * asked->frames * classes,
                    test_memory((size_t)(frames * classes), sizeof(double)),
                    test_memory((size_t)frames, sizeof(double))};
    memcpy(self.log_probabilities, self.logits, (size_t)(frames * classes) * sizeof(double));
    bool sound = true, aligns = asked->kind == LOSS_ALIGN;
    for (int64_t t = 0; t < frames; t++)
        sound &= plain_log_softmax(self.log_probabilities + t * classes, classes, asked->normalized,
                                   &self.shifts[t]);
    for (int64_t t = 0; t < asked->frames; t++)
        answer->path[t] = -1;
    for (int64_t i = 0; !sound && i < frames * classes; i++)
        answer->grad[i] = NAN;
    double likelihood = !sound        ? NAN
                        : frames == 0 ? (self.states == 1 ? 0 : LOG_ZERO)
                        : aligns      ? best_path(&self, answer)
                                      : all_paths(&self, answer);
    answer->loss = aligns ? likelihood : -likelihood;
    free(self.log_probabilities);
    free(self.shifts);
}
