#include "server/sched/router.h"

#include <math.h>

/* Requests between trials, for a backend that is only just slower; one n times slower waits n times as many.
 */
enum { LEAST_PATIENCE = 16, MAX_PATIENCE = 512 };

/* Slow traffic would take minutes to use up its patience. */
#define STALE_AFTER_NS UINT64_C(5000000000)

/* An estimate is trusted to be within this factor, so a backend that loses by more is never tried. */
#define ESTIMATE_ERROR 4.0

/* A change of backend wakes a sleeping worker. In a virtual machine, that also delays the requests of the
 * next few milliseconds, each by up to CHANGE_US. */
#define CHANGE_US 200.0
#define SETTLING_NS UINT64_C(5000000)

/* Waiting for a backend to settle is dear, so it seldom gets the benefit of the doubt, and not in a new
 * favourite's first trials. */
#define DOUBTS_APART_NS UINT64_C(250000000)
enum { PATIENCE_FOR_A_DOUBT = 8 * LEAST_PATIENCE };

/* An answer that is less late than this shows none of that delay. */
#define PROMPT_US 20.0

/* Heavy data on the wrong backend costs far more than light data does, so it is forgotten slowly. */
#define WEIGHT_KEPT_PER_REQUEST 0.875

/* Data this many times as heavy as was expected is a surprise. */
#define SURPRISING_WEIGHT 2.0

/* Credit excuses a GPU's overhead and a short queue, but not another process's use of it. */
#define EXCUSED_US 200.0
#define EXCUSED_WITH_QUEUE_US 1000.0

/* Threads take this long to wake and join, and share the memory's rate: 16 are about 8 times as fast as one.
 */
#define SHARING_US 100.0
#define SHARING_EXPONENT 0.75

static route_class *class_of(router *self, const request *call) {
    uint64_t key = (uint64_t)(uintptr_t)call->op;
    for (int where = 0; where < BACKEND_COUNT; where++)
        key = (key + (uint64_t)ilogb(1 + call->job.cost_us[where])) * UINT64_C(0x9e3779b97f4a7c15);
    for (size_t probe = 0; probe < ROUTE_CLASSES; probe++) {
        route_class *class = &self->classes[((key >> 32) + probe) % ROUTE_CLASSES];
        if (class->patience == 0)
            *class =
                (route_class){.key = key, .patience = LEAST_PATIENCE, .last_trial_ns = call->admitted_ns};
        if (class->key == key)
            return class;
    }
    return &self->classes[(key >> 32) % ROUTE_CLASSES];
}

static double estimate(const router *self, const request *call, backend where) {
    return self->launch_us[where] + op_job_duration_us(&call->job, where);
}

/* Such an operator's estimate is for one thread, and no record corrects it. */
backend router_choose_by_shape(const router *self, const request *call) {
    double alone = estimate(self, call, BACKEND_CPU);
    double shared = SHARING_US + alone / pow(self->threads, SHARING_EXPONENT);
    return fmin(alone, shared) <= estimate(self, call, BACKEND_CUDA) ? BACKEND_CPU : BACKEND_CUDA;
}

/* For data like the class's latest. */
static double weighed_estimate(const router *self, const request *call, const route_class *class,
                               backend where) {
    double weight = class->history[where].weight;
    return estimate(self, call, where) * (weight > 0 ? weight : 1);
}

/* The median, so that one stall, such as the first pinning of a region, changes nothing. */
static double slowdown(const route_history *history) {
    double seen[ROUTE_MEMORY];
    for (int i = 0; i < ROUTE_MEMORY; i++)
        seen[i] = history->slowdowns[i] > 0 ? history->slowdowns[i] : 1;
    return fmax(fmin(seen[0], seen[1]), fmin(fmax(seen[0], seen[1]), seen[2]));
}

static double forecast(const router *self, const request *call, const route_class *class, backend where) {
    return weighed_estimate(self, call, class, where) * slowdown(&class->history[where]);
}

static bool trial_is_due(const route_class *class, backend other, double disadvantage, uint64_t now) {
    if (class->history[other].slowdowns[0] == 0 && disadvantage > ESTIMATE_ERROR)
        return false;
    unsigned patience = now - class->last_trial_ns > STALE_AFTER_NS ? LEAST_PATIENCE : class->patience;
    return class->since_trial >= patience * disadvantage;
}

static backend other_than(backend where) {
    return where == BACKEND_CPU ? BACKEND_CUDA : BACKEND_CPU;
}

static bool is_settling(const route_class *class, const request *call) {
    return call->admitted_ns < class->settled_ns;
}

/* Where requests overlap, a delay is queueing, and has to count. */
static void note_choice(route_class *class, const request *call, backend chosen) {
    if (class->unanswered) {
        class->settled_ns = 0;
    } else if (chosen != class->latest) {
        class->settled_ns = call->admitted_ns + SETTLING_NS;
        class->prompt_answers = 0;
    }
    class->latest = chosen;
    class->unanswered = call;
}

static void note_answer(route_class *class, const request *call) {
    if (class->unanswered == call)
        class->unanswered = NULL;
}

static void change_favourite(route_class *class) {
    class->favourite = other_than(class->favourite);
    class->lost_us = 0;
    class->patience = LEAST_PATIENCE;
    class->since_trial = class->trials_left = 0;
}

/* A small lead has to add up to the cost of the change first. */
static void review_favourite(route_class *class, const double forecasts_us[BACKEND_COUNT]) {
    backend other = other_than(class->favourite);
    bool has_run = class->history[class->favourite].slowdowns[0] > 0;
    class->lost_us = fmax(0, class->lost_us + forecasts_us[class->favourite] - forecasts_us[other]);
    if (class->lost_us > (has_run ? CHANGE_US : 0))
        change_favourite(class);
}

static void start_trial(route_class *class, uint64_t now) {
    class->trials_left = ROUTE_MEMORY;
    class->last_trial_ns = now;
    class->patience = class->patience < MAX_PATIENCE ? 2 * class->patience : MAX_PATIENCE;
}

static double best_case(const router *self, const request *call, const route_class *class, backend where) {
    double least = class->history[where].least_slowdown;
    return least > 0 ? weighed_estimate(self, call, class, where) * least : INFINITY;
}

/* A backend that is only ever seen while it settles would never look good enough to be given the time. Its
 * record is in doubt if it is uneven, and its estimate or its quickest answer ever would win. */
static void review_doubt(const router *self, const request *call, route_class *class, double to_beat_us) {
    backend tried = other_than(class->favourite);
    const route_history *history = &class->history[tried];
    const double *seen = history->slowdowns;
    double estimate_us = weighed_estimate(self, call, class, tried);
    double spread = fmax(fmax(seen[0], seen[1]), seen[2]) - fmin(fmin(seen[0], seen[1]), seen[2]);
    class->in_doubt = class->patience >= PATIENCE_FOR_A_DOUBT && call->admitted_ns >= class->next_doubt_ns &&
                      estimate_us * (1 - history->greatest_lead) < to_beat_us &&
                      spread * estimate_us > PROMPT_US;
    if (class->in_doubt)
        class->next_doubt_ns = call->admitted_ns + DOUBTS_APART_NS;
}

/* Whether settling may be all that keeps the backend on trial from winning. */
static bool may_yet_win(const router *self, const request *call, const route_class *class,
                        const double forecasts_us[BACKEND_COUNT]) {
    backend favourite = class->favourite, tried = other_than(favourite);
    return is_settling(class, call) && forecasts_us[tried] < forecasts_us[favourite] + CHANGE_US &&
           (class->in_doubt || best_case(self, call, class, tried) < best_case(self, call, class, favourite));
}

static void end_trial(route_class *class, const request *call) {
    route_history *tried = &class->history[other_than(class->favourite)];
    class->trials_left = class->since_trial = 0;
    if (!is_settling(class, call))
        tried->least_slowdown = slowdown(tried);
}

static bool credit_keeps_gpu(route_class *class, const double forecasts_us[BACKEND_COUNT]) {
    double behind_us = forecasts_us[BACKEND_CUDA] - forecasts_us[BACKEND_CPU];
    if (behind_us > (class->unanswered ? EXCUSED_WITH_QUEUE_US : EXCUSED_US))
        class->credit_us = 0;
    return class->credit_us > 0 && behind_us > 0;
}

backend router_choose(router *self, const request *call) {
    route_class *class = class_of(self, call);
    double forecasts_us[BACKEND_COUNT];
    for (backend each = 0; each < BACKEND_COUNT; each++)
        forecasts_us[each] = forecast(self, call, class, each);
    if (credit_keeps_gpu(class, forecasts_us)) {
        note_choice(class, call, BACKEND_CUDA);
        return BACKEND_CUDA;
    }
    review_favourite(class, forecasts_us);
    backend best = class->favourite, other = other_than(best);
    class->since_trial++;
    if (class->trials_left == 0 &&
        trial_is_due(class, other, fmax(1, forecasts_us[other] / forecasts_us[best]), call->admitted_ns)) {
        start_trial(class, call->admitted_ns);
        review_doubt(self, call, class, forecasts_us[best]);
    }

    backend chosen = class->trials_left > 0 ? other : best;
    note_choice(class, call, chosen);
    if (class->trials_left > 1)
        class->trials_left--;
    else if (class->trials_left == 1 && !may_yet_win(self, call, class, forecasts_us))
        end_trial(class, call);
    return chosen;
}

static void note_slowdown(route_history *history, double latency_us, double estimate_us) {
    double seen = fmax(latency_us, 1) / estimate_us;
    history->least_slowdown = history->slowdowns[0] > 0 ? fmin(history->least_slowdown, seen) : seen;
    history->greatest_lead = fmax(history->greatest_lead, 1 - seen);
    history->slowdowns[history->next] = seen;
    history->next = (history->next + 1) % ROUTE_MEMORY;
}

/* A favourite that answers promptly several times in a row has settled early. */
static double without_settling(route_class *class, const request *call, double latency_us,
                               double expected_us) {
    bool has_record = class->history[class->favourite].slowdowns[ROUTE_MEMORY - 1] > 0;
    if (!has_record || !is_settling(class, call))
        return latency_us;
    class->prompt_answers = latency_us < expected_us + PROMPT_US ? class->prompt_answers + 1 : 0;
    if (class->prompt_answers >= ROUTE_MEMORY)
        class->settled_ns = 0;
    return fmin(latency_us, fmax(expected_us, latency_us - CHANGE_US));
}

/* Heavy requests can be too rare for the weights, and still take most of the time. Where one loses more on
 * the CPU than was saved since the last, that is the GPU's credit, which light ones use up. */
static void weigh_surprise(route_class *class, double latency_us, const double expected_us[BACKEND_COUNT]) {
    double lost_us = fmin(latency_us, ESTIMATE_ERROR * expected_us[BACKEND_CPU]) - expected_us[BACKEND_CUDA];
    if (lost_us <= CHANGE_US)
        return;
    if (lost_us > fmax(class->saved_us, class->credit_us)) {
        class->credit_us = lost_us;
        class->max_credit_us = 2 * lost_us;
        if (class->favourite == BACKEND_CPU)
            change_favourite(class);
    }
    class->saved_us = 0;
}

static void note_gain(route_class *class, backend where, double gained_us) {
    if (where == BACKEND_CPU)
        class->saved_us = fmax(0, class->saved_us + gained_us);
    else if (class->credit_us > 0)
        class->credit_us = fmin(class->credit_us + gained_us, class->max_credit_us);
}

void router_observe(router *self, const request *call, backend where, double latency_us) {
    route_class *class = class_of(self, call);
    note_answer(class, call);
    double reviewed_us[BACKEND_COUNT] = {op_job_duration_us(&call->job, BACKEND_CPU),
                                         op_job_duration_us(&call->job, BACKEND_CUDA)};
    if (call->op->review)
        call->op->review(&call->job, reviewed_us);
    double foreseen_us = weighed_estimate(self, call, class, where), expected_us[BACKEND_COUNT];
    for (backend each = 0; each < BACKEND_COUNT; each++) {
        route_history *history = &class->history[each];
        reviewed_us[each] += self->launch_us[each];
        history->weight =
            fmax(reviewed_us[each] / estimate(self, call, each), WEIGHT_KEPT_PER_REQUEST * history->weight);
        expected_us[each] = reviewed_us[each] * slowdown(history);
    }
    if (where == class->favourite)
        latency_us = without_settling(class, call, latency_us, expected_us[where]);
    if (where == BACKEND_CPU && reviewed_us[where] > SURPRISING_WEIGHT * foreseen_us)
        weigh_surprise(class, latency_us, expected_us);
    else
        note_gain(class, where, expected_us[other_than(where)] - latency_us);
    note_slowdown(&class->history[where], latency_us, reviewed_us[where]);
}

void router_observe_stopped(router *self, const request *call, backend where, double elapsed_us,
                            bool missed_deadline) {
    route_class *class = class_of(self, call);
    note_answer(class, call);
    double at_least = missed_deadline ? ESTIMATE_ERROR * elapsed_us : elapsed_us;
    if (at_least > forecast(self, call, class, where))
        note_slowdown(&class->history[where], at_least, weighed_estimate(self, call, class, where));
    note_gain(class, where, fmin(0, forecast(self, call, class, other_than(where)) - at_least));
}
