#include "server/sched/batcher.h"

/* The search for a batch's other requests passes over no more than this many. */
enum { MAX_PASSED_OVER = 1024 };

/* After a worker could not be started, none is tried for this long. */
#define GROWTH_PAUSE_NS SECOND_NS

void batcher_init(batcher *self, const batcher_rules *rules) {
    *self = (batcher){.rules = *rules,
                      .lock = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP,
                      .wake = PTHREAD_COND_INITIALIZER,
                      .workers = rules->seats};
    turns_init(&self->turns, rules->engine, rules->seats, rules->long_seats);
}

static bool add_worker(batcher *self) {
    if (self->closed || now_ns() < self->no_growth_until_ns)
        return false;
    bool added = self->rules.add_worker(self->rules.pool);
    self->workers += added;
    self->no_growth_until_ns = added ? 0 : now_ns() + GROWTH_PAUSE_NS;
    return added;
}

/* Finds a worker for the next request, if there is one. A signal costs the loop about as much as decoding a
 * request, so only one is under way at a time. */
static void unlock_and_call(batcher *self) {
    bool has_work = turns_next(&self->turns, true), wakes = false;
    if (has_work && self->busy_workers < self->workers) {
        wakes = !self->spinning && !self->waking && self->sleeping > 0;
        self->waking |= wakes;
    } else if (has_work && !add_worker(self)) {
        turns_next(&self->turns, false);
    }
    pthread_mutex_unlock(&self->lock);
    if (has_work)
        atomic_fetch_add(&self->arrivals, 1);
    if (wakes)
        pthread_cond_signal(&self->wake);
}

static bool add(batcher *self, request *req) {
    return turns_add(&self->turns, req) ||
           FAIL(&req->call.job.err, KILN_OUT_OF_MEMORY, "there is no memory to queue the request");
}

size_t batcher_push(batcher *self, request *const *requests, size_t count) {
    const uint64_t first_ns = requests[0]->admitted_ns;
    size_t added = 0;
    pthread_mutex_lock(&self->lock);
    while (added < count && add(self, requests[added]))
        added++;
    if (self->idle_since_ns)
        polling_note_gap(&self->predictor,
                         first_ns > self->idle_since_ns ? first_ns - self->idle_since_ns : 0);
    self->idle_since_ns = 0;
    self->predicts = self->rules.on_expected && op_job_reads_gpu_memory(&requests[count - 1]->call.job);
    unlock_and_call(self);
    return added;
}

bool batcher_rerun(batcher *self, request *req) {
    if (req->call.succeeded)
        return false;
    pthread_mutex_lock(&self->lock);
    bool added = turns_prepare_rerun(req) && add(self, req);
    unlock_and_call(self);
    return added;
}

bool batcher_withdraw(batcher *self, request *req) {
    pthread_mutex_lock(&self->lock);
    bool was_queued = turns_withdraw(&self->turns, req);
    unlock_and_call(self);
    return was_queued;
}

void batcher_tick(batcher *self, uint64_t now) {
    pthread_mutex_lock(&self->lock);
    turns_tick(&self->turns, now);
    unlock_and_call(self);
}

void batcher_close(batcher *self) {
    pthread_mutex_lock(&self->lock);
    self->closed = true;
    pthread_mutex_unlock(&self->lock);
    atomic_fetch_add(&self->arrivals, 1);
    pthread_cond_broadcast(&self->wake);
}

typedef struct gathering {
    const batcher_rules *rules;
    const request *first;
    const turn *turn;
    uint64_t now;
    double cost_us;
    size_t passed_over;
} gathering;

static fair_verdict can_join(void *context, const fair_entry *entry) {
    gathering *batch = context;
    const request *req = CONTAINER_OF(entry, request, entry);
    if (turns_may_join(batch->turn, req, batch->now) && req->call.op == batch->first->call.op &&
        req->call.job.batch_key == batch->first->call.job.batch_key &&
        batch->cost_us + req->call.job.cost_us[batch->rules->engine->device->backend] <=
            batch->rules->full_us)
        return FAIR_TAKE;
    return ++batch->passed_over < MAX_PASSED_OVER ? FAIR_SKIP_ENTRY : FAIR_GIVE_UP;
}

static void gather(batcher *self, turn *own, request *first) {
    uint64_t now = now_ns();
    gathering batch = {.rules = &self->rules, .first = first, .turn = own, .now = now};
    for (fair_entry *entry = &first->entry; entry;) {
        request *req = CONTAINER_OF(entry, request, entry);
        turns_start(&self->turns, own, req, now);
        batch.cost_us += req->call.job.cost_us[self->turns.backend];
        bool is_full =
            first->runs_alone || own->count == self->rules.max_batch || batch.cost_us >= self->rules.full_us;
        entry = is_full ? NULL : fair_queue_first(&self->turns.lanes[SHORT_LANE], can_join, &batch);
    }
    if (++self->busy_workers > self->rules.seats)
        self->all_needed_ns = now;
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

/* The worker that was busy last polls for a while, and again when the next request is predicted. The
 * benchmark row `cpu-serve` gains from it. */
static request *await_request(batcher *self, bool was_busy, uint64_t now, uint64_t give_up_ns) {
    uint64_t spin_ns = self->rules.spin_ns;
    uint64_t spin_end = was_busy ? polling_end(&self->spell, spin_ns) : 0;
    uint64_t due = was_busy && self->predicts ? polling_predict(&self->predictor, spin_ns, now) : NEVER;
    if (was_busy)
        self->idle_since_ns = now;
    request *first;
    while (!(first = turns_next(&self->turns, true)) && !self->closed) {
        if (!self->spinning && now_ns() < spin_end) {
            self->spinning = true;
            poll_unlocked(&self->lock, &self->arrivals, spin_end);
            self->spinning = false;
        } else if (due == NEVER) {
            if (!sleep_until(self, give_up_ns))
                return turns_next(&self->turns, true);
        } else if (!sleep_until(self, due)) {
            spin_end = now_ns() + spin_ns;
            due = NEVER;
            self->rules.on_expected(self->rules.context);
        }
    }
    return first;
}

static bool is_surplus(const batcher *self, uint64_t now) {
    return self->workers > self->rules.seats && self->busy_workers < self->rules.seats &&
           now > self->all_needed_ns + self->rules.idle_ns;
}

bool batcher_take(batcher *self, turn *own, uint64_t give_up_ns) {
    pthread_mutex_lock(&self->lock);
    uint64_t now = now_ns();
    bool was_busy = own->count > 0;
    if (was_busy) {
        turns_end(&self->turns, own, now);
        self->busy_workers--;
        polling_note_work(&self->spell, self->rules.spin_ns, now - own->run_ns, now);
    }
    bool stays = !is_surplus(self, now);
    request *first = stays ? await_request(self, was_busy, now, give_up_ns) : NULL;
    if (first)
        gather(self, own, first);
    stays = first || (stays && !self->closed);
    self->workers -= !stays;
    unlock_and_call(self);
    return stays;
}

void batcher_await_turn(batcher *self, turn *own) {
    pthread_mutex_lock(&self->lock);
    while (atomic_load(&own->paused))
        pthread_cond_wait(&own->resumed, &self->lock);
    pthread_mutex_unlock(&self->lock);
}

void batcher_lose_worker(batcher *self) {
    pthread_mutex_lock(&self->lock);
    self->workers--;
    self->no_growth_until_ns = now_ns() + GROWTH_PAUSE_NS;
    pthread_mutex_unlock(&self->lock);
}
