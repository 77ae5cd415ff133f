#include "server/sched/batcher.h"

#include "engine/brief_lock.h"
#include "proto/polling.h"

#include <math.h>

/* What any request costs around its work. */
#define LEAST_TURN_US 5.0

void batcher_init(batcher *self, const batcher_rules *rules) {
    *self = (batcher){.rules = *rules};
    for (unsigned tier = 0; tier < TIER_COUNT; tier++)
        TAILQ_INIT(&self->queues[tier].requests);
    brief_lock_init(&self->lock);
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&self->wake, &monotonic);
    pthread_condattr_destroy(&monotonic);
}

void batcher_destroy(batcher *self) {
    pthread_cond_destroy(&self->wake);
    pthread_mutex_destroy(&self->lock);
}

/* A signal costs the loop about as much as decoding a request, so one is under way at a time. */
static bool claim_a_sleeper(batcher *self) {
    bool claimed = !self->spinning && !self->waking && self->sleeping > 0;
    self->waking |= claimed;
    return claimed;
}

/* A worst case that is far from the estimate counts too. */
static unsigned tier_of(const op_job *job, backend where) {
    double time_us =
        fmax(op_job_duration_us(job, where), where == BACKEND_CPU ? job->worst_cpu_us / TIER_RATIO : 0);
    unsigned tier = 0;
    for (; tier + 1 < TIER_COUNT && time_us > BATCH_BUDGET_US; tier++)
        time_us /= TIER_RATIO;
    return tier;
}

static double cost_of(const batcher *self, const request *call) {
    return call->job.cost_us[self->rules.backend];
}

/* Searches from the nearer end: a newcomer belongs near the front, and a backlog grows at the back. */
static void insert_in_turn(fair_queue *queue, request *call) {
    request *before = TAILQ_LAST(&queue->requests, request_list);
    if (call->turn_us - queue->now_us < queue->end_us - call->turn_us) {
        before = NULL;
        for (request *next = TAILQ_FIRST(&queue->requests); next && next->turn_us <= call->turn_us;
             next = TAILQ_NEXT(next, in_queue))
            before = next;
    }
    while (before && before->turn_us > call->turn_us)
        before = TAILQ_PREV(before, request_list, in_queue);
    if (before)
        TAILQ_INSERT_AFTER(&queue->requests, before, call, in_queue);
    else
        TAILQ_INSERT_HEAD(&queue->requests, call, in_queue);
}

static double turn_length_us(const batcher *self, const request *call) {
    return LEAST_TURN_US + op_job_duration_us(&call->job, self->rules.backend);
}

static void enqueue(batcher *self, request *call) {
    fair_queue *queue = &self->queues[call->tier];
    if (TAILQ_EMPTY(&queue->requests))
        queue->now_us = queue->end_us;
    double *client_us = call->client_turns_us ? &call->client_turns_us[call->tier] : &(double){0};
    call->turn_us = fmax(queue->now_us, *client_us);
    *client_us = call->turn_us + turn_length_us(self, call);
    insert_in_turn(queue, call);
    queue->end_us = fmax(queue->end_us, *client_us);
    call->queued = true;
}

static bool has_worker_for(const batcher *self, unsigned tier) {
    for (unsigned from = 1; from <= tier; from++)
        if (self->running_from[from] > 0 && self->running_from[from] + from >= self->rules.workers)
            return false;
    return true;
}

/* The tiers take turns. */
static request *first_to_run(const batcher *self) {
    for (unsigned step = 1; step <= TIER_COUNT; step++) {
        unsigned tier = (self->last_tier + step) % TIER_COUNT;
        if (!TAILQ_EMPTY(&self->queues[tier].requests) && has_worker_for(self, tier))
            return TAILQ_FIRST(&self->queues[tier].requests);
    }
    return NULL;
}

static void announce_and_unlock(batcher *self) {
    bool wakes = first_to_run(self) && claim_a_sleeper(self);
    self->unannounced = false;
    pthread_mutex_unlock(&self->lock);
    atomic_fetch_add(&self->arrivals, 1);
    if (wakes)
        pthread_cond_signal(&self->wake);
}

void batcher_push(batcher *self, request *call, bool more_follow) {
    call->tier = tier_of(&call->job, self->rules.backend);
    pthread_mutex_lock(&self->lock);
    enqueue(self, call);
    rhythm_note_arrival(&self->beat, call->admitted_ns);
    self->unannounced = true;
    if (more_follow)
        pthread_mutex_unlock(&self->lock);
    else
        announce_and_unlock(self);
}

void batcher_announce(batcher *self) {
    if (!self->unannounced)
        return;
    pthread_mutex_lock(&self->lock);
    announce_and_unlock(self);
}

static void unqueue(batcher *self, request *call) {
    TAILQ_REMOVE(&self->queues[call->tier].requests, call, in_queue);
    call->queued = false;
}

bool batcher_withdraw(batcher *self, request *call) {
    pthread_mutex_lock(&self->lock);
    bool was_queued = call->queued;
    if (was_queued)
        unqueue(self, call);
    if (was_queued && call->client_turns_us)
        call->client_turns_us[call->tier] -= turn_length_us(self, call);
    pthread_mutex_unlock(&self->lock);
    return was_queued;
}

static batch_ticket gather(batcher *self, request *first, request **calls) {
    batch_ticket ticket = {.tier = first->tier};
    self->last_tier = ticket.tier;
    self->queues[ticket.tier].now_us = first->turn_us;
    double cost = 0;
    for (request *call = first, *next;
         call && ticket.count < self->rules.max_batch && cost < self->rules.full_us; call = next) {
        next = TAILQ_NEXT(call, in_queue);
        bool joins = call->op == first->op && call->job.batch_key == first->job.batch_key &&
                     ticket.tier == 0 && cost + cost_of(self, call) <= self->rules.full_us;
        if (call != first && !joins)
            continue;
        unqueue(self, call);
        cost += cost_of(self, call);
        calls[ticket.count++] = call;
    }
    for (unsigned from = 1; from <= ticket.tier; from++)
        self->running_from[from]++;
    return ticket;
}

static void poll_unlocked(batcher *self, uint64_t end_ns) {
    unsigned seen = atomic_load(&self->arrivals);
    self->spinning = true;
    pthread_mutex_unlock(&self->lock);
    while (atomic_load(&self->arrivals) == seen && spin_until(end_ns))
        continue;
    pthread_mutex_lock(&self->lock);
    self->spinning = false;
}

static bool sleep_until(batcher *self, uint64_t end_ns) {
    struct timespec end = {(time_t)(end_ns / 1000000000), (long)(end_ns % 1000000000)};
    self->sleeping++;
    int result = end_ns == NEVER ? pthread_cond_wait(&self->wake, &self->lock)
                                 : pthread_cond_timedwait(&self->wake, &self->lock, &end);
    self->sleeping--;
    self->waking = false;
    return result == 0;
}

/* The worker that was busy last polls for a while, and again when the next request is due. */
static request *await_request(batcher *self, bool was_busy, uint64_t give_up_ns) {
    uint64_t now = now_ns(), spin_ns = self->rules.spin_ns, spin_end = was_busy ? now + spin_ns : 0;
    uint64_t due = was_busy ? rhythm_note_idle(&self->beat, now, spin_ns) : NEVER;
    request *first;
    while (!(first = first_to_run(self)) && !self->closed) {
        if (!self->spinning && now_ns() < spin_end) {
            poll_unlocked(self, spin_end);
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

batch_ticket batcher_take(batcher *self, batch_ticket last, request **calls, uint64_t give_up_ns) {
    pthread_mutex_lock(&self->lock);
    for (unsigned from = 1; from <= last.tier; from++)
        self->running_from[from]--;
    request *first = await_request(self, last.count > 0, give_up_ns);
    batch_ticket ticket = first ? gather(self, first, calls) : (batch_ticket){.closed = self->closed};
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
