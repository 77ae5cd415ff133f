#include "server/sched/batcher.h"

#include "proto/polling.h"

#include <math.h>

/* Every request is charged this much on top of its work. */
#define OVERHEAD_US 5.0

void batcher_init(batcher *self, const batcher_rules *rules) {
    *self = (batcher){
        .rules = *rules, .lock = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP, .wake = PTHREAD_COND_INITIALIZER};
    for (unsigned tier = 0; tier < TIER_COUNT; tier++)
        TAILQ_INIT(&self->queues[tier].requests);
}

/* A signal costs the loop about as much as decoding a request, so only one is under way at a time. */
static bool claim_a_sleeper(batcher *self) {
    bool claimed = !self->spinning && !self->waking && self->sleeping > 0;
    self->waking |= claimed;
    return claimed;
}

/* On the CPU, a job lies at most one tier below that of its worst case. */
static unsigned tier_of(const op_job *job, backend where) {
    double time_us =
        fmax(op_job_duration_us(job, where), where == BACKEND_CPU ? job->worst_cpu_us / TIER_RATIO : 0);
    unsigned tier = 0;
    for (; tier + 1 < TIER_COUNT && time_us > BATCH_BUDGET_US; tier++)
        time_us /= TIER_RATIO;
    return tier;
}

/* The search starts from the nearer end: a new client's request belongs near the front, and a backlog
 * grows at the back. */
static void insert_sorted(fair_queue *queue, request *req) {
    request *before = TAILQ_LAST(&queue->requests, request_list);
    if (req->virtual_start_us - queue->virtual_now_us < queue->virtual_end_us - req->virtual_start_us) {
        before = NULL;
        for (request *next = TAILQ_FIRST(&queue->requests);
             next && next->virtual_start_us <= req->virtual_start_us; next = TAILQ_NEXT(next, in_queue))
            before = next;
    }
    while (before && before->virtual_start_us > req->virtual_start_us)
        before = TAILQ_PREV(before, request_list, in_queue);
    if (before)
        TAILQ_INSERT_AFTER(&queue->requests, before, req, in_queue);
    else
        TAILQ_INSERT_HEAD(&queue->requests, req, in_queue);
}

static double virtual_length_us(const batcher *self, const request *req) {
    return OVERHEAD_US + op_job_duration_us(&req->call.job, self->rules.backend);
}

static void enqueue(batcher *self, request *req) {
    fair_queue *queue = &self->queues[req->tier];
    if (TAILQ_EMPTY(&queue->requests))
        queue->virtual_now_us = queue->virtual_end_us;
    double *finish_us = req->client_finish_us ? &req->client_finish_us[req->tier] : &(double){0};
    req->virtual_start_us = fmax(queue->virtual_now_us, *finish_us);
    *finish_us = req->virtual_start_us + virtual_length_us(self, req);
    insert_sorted(queue, req);
    queue->virtual_end_us = fmax(queue->virtual_end_us, *finish_us);
    req->queued = true;
}

static bool has_worker_for(const batcher *self, unsigned tier) {
    for (unsigned from = 1; from <= tier; from++)
        if (self->running_from[from] > 0 && self->running_from[from] + from >= self->rules.workers)
            return false;
    return true;
}

/* The tiers are served round-robin. */
static request *first_to_run(const batcher *self) {
    for (unsigned step = 1; step <= TIER_COUNT; step++) {
        unsigned tier = (self->last_tier + step) % TIER_COUNT;
        if (!TAILQ_EMPTY(&self->queues[tier].requests) && has_worker_for(self, tier))
            return TAILQ_FIRST(&self->queues[tier].requests);
    }
    return NULL;
}

void batcher_push(batcher *self, request *req) {
    req->tier = tier_of(&req->call.job, self->rules.backend);
    pthread_mutex_lock(&self->lock);
    enqueue(self, req);
    if (self->idle_since_ns)
        polling_note_gap(&self->predictor,
                         req->admitted_ns > self->idle_since_ns ? req->admitted_ns - self->idle_since_ns : 0);
    self->idle_since_ns = 0;
    bool wakes = first_to_run(self) && claim_a_sleeper(self);
    pthread_mutex_unlock(&self->lock);
    atomic_fetch_add(&self->arrivals, 1);
    if (wakes)
        pthread_cond_signal(&self->wake);
}

static void unqueue(batcher *self, request *req) {
    TAILQ_REMOVE(&self->queues[req->tier].requests, req, in_queue);
    req->queued = false;
}

bool batcher_withdraw(batcher *self, request *req) {
    pthread_mutex_lock(&self->lock);
    bool was_queued = req->queued;
    if (was_queued)
        unqueue(self, req);
    if (was_queued && req->client_finish_us)
        req->client_finish_us[req->tier] -= virtual_length_us(self, req);
    pthread_mutex_unlock(&self->lock);
    return was_queued;
}

static batch_ticket gather(batcher *self, request *first, request **batch) {
    batch_ticket ticket = {.tier = first->tier};
    self->last_tier = ticket.tier;
    self->queues[ticket.tier].virtual_now_us = first->virtual_start_us;
    double cost = 0;
    for (request *req = first, *next;
         req && ticket.count < self->rules.max_batch && cost < self->rules.full_us; req = next) {
        next = TAILQ_NEXT(req, in_queue);
        double cost_us = req->call.job.cost_us[self->rules.backend];
        bool joins = req->call.op == first->call.op && req->call.job.batch_key == first->call.job.batch_key &&
                     ticket.tier == 0 && cost + cost_us <= self->rules.full_us;
        if (req != first && !joins)
            continue;
        unqueue(self, req);
        cost += cost_us;
        batch[ticket.count++] = req;
    }
    for (unsigned from = 1; from <= ticket.tier; from++)
        self->running_from[from]++;
    return ticket;
}

static bool sleep_until(batcher *self, uint64_t end_ns) {
    struct timespec end = timespec_of(end_ns);
    self->sleeping++;
    int result = end_ns == NEVER ? pthread_cond_wait(&self->wake, &self->lock)
                                 : pthread_cond_clockwait(&self->wake, &self->lock, CLOCK_MONOTONIC, &end);
    self->sleeping--;
    self->waking = false;
    return result == 0;
}

/* The worker that was busy last polls for one window, and for another when the next request is predicted. The
 * benchmark row `cpu-serve` gains from it. */
static request *await_request(batcher *self, bool was_busy, uint64_t give_up_ns) {
    uint64_t now = now_ns(), spin_ns = self->rules.spin_ns, spin_end = was_busy ? now + spin_ns : 0;
    uint64_t due = was_busy ? polling_predict(&self->predictor, spin_ns, now) : NEVER;
    if (was_busy)
        self->idle_since_ns = now;
    request *first;
    while (!(first = first_to_run(self)) && !self->closed) {
        if (!self->spinning && now_ns() < spin_end) {
            self->spinning = true;
            poll_unlocked(&self->lock, &self->arrivals, spin_end);
            self->spinning = false;
        } else if (due == NEVER) {
            if (!sleep_until(self, give_up_ns))
                return first_to_run(self);
        } else if (!sleep_until(self, due)) {
            spin_end = now_ns() + spin_ns;
            due = NEVER;
            if (self->rules.on_expected)
                self->rules.on_expected(self->rules.context);
        }
    }
    return first;
}

batch_ticket batcher_take(batcher *self, batch_ticket last, request **batch, uint64_t give_up_ns) {
    pthread_mutex_lock(&self->lock);
    for (unsigned from = 1; from <= last.tier; from++)
        self->running_from[from]--;
    request *first = await_request(self, last.count > 0, give_up_ns);
    batch_ticket ticket = first ? gather(self, first, batch) : (batch_ticket){.closed = self->closed};
    bool more = first_to_run(self) && claim_a_sleeper(self);
    pthread_mutex_unlock(&self->lock);
    if (more)
        pthread_cond_signal(&self->wake);
    return ticket;
}

void batcher_close(batcher *self) {
    pthread_mutex_lock(&self->lock);
    self->closed = true;
    pthread_mutex_unlock(&self->lock);
    atomic_fetch_add(&self->arrivals, 1);
    pthread_cond_broadcast(&self->wake);
}
