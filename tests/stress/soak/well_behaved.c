/* A client that keeps several requests in flight, and checks every answer. */
#include "tests/stress/soak/exchange.h"

#include <math.h>

enum { SLOTS = 8, LONG_TIMEOUT_MS = 3600000 };

typedef struct slot {
    uint64_t id, cancel_id; /* 0 once answered */
    int64_t sent_ms;
    double timeout_ms;
    bool cancelled;
    example sample;
} slot;

typedef struct client {
    wire link;
    mapping region;
    slot slots[SLOTS];
} client;

static void check_result(const example *sample, const example_tensor *due, const descriptor *found) {
    if (found->layout.rank != due->layout.rank ||
        memcmp(found->layout.shape, due->layout.shape, sizeof due->layout.shape) != 0)
        fail("a wrong answer: %s of %s has the shape %s, expected %s", due->name, sample->method,
             layout_shape_text(&found->layout).text, layout_shape_text(&due->layout).text);
    bool is_real = due->layout.dtype == KILN_F32;
    for (int64_t i = 0, count = layout_elements(&due->layout); i < count; i++) {
        element value = element_at(found, i), right = due->values[i];
        if (due->tolerance > 0 ? fabsf(value.real - right.real) <= due->tolerance
                               : value.integer == right.integer)
            continue;
        fail("a wrong answer: element %d of %s of %s is %.9g, expected %.9g", (int)i, due->name,
             sample->method, is_real ? (double)value.real : value.integer,
             is_real ? (double)right.real : right.integer);
    }
}

static tally judge(const client *self, const slot *call, const answer *reply) {
    const example *sample = &call->sample;
    if (reply->outcome.code == KILN_CANCELLED && call->cancelled)
        return CANCELLED;
    if (reply->outcome.code == KILN_DEADLINE && call->timeout_ms >= 0 && call->timeout_ms < LONG_TIMEOUT_MS)
        return LATE;
    if (reply->outcome.code != KILN_OK || call->timeout_ms == 0)
        fail("a wrong answer: %s with timeout_ms %g got %s", sample->method, call->timeout_ms,
             reply->outcome.message);
    for (size_t i = 0; i < sample->result_count; i++) {
        descriptor found = exchange_find(&sample->results[i], reply->result, &self->region);
        check_result(sample, &sample->results[i], &found);
    }
    return sample->kind;
}

static void take_answer(client *self) {
    answer reply = wire_receive(&self->link);
    for (slot *call = self->slots; reply.id != 0 && call < self->slots + SLOTS; call++) {
        if (reply.id == call->cancel_id && reply.outcome.code == KILN_OK) {
            call->cancel_id = 0;
            return;
        }
        if (reply.id != call->id)
            continue;
        if (reply.outcome.code == KILN_OVERLOADED) {
            shared->tallies[OVERLOADED]++;
            call->id = exchange_write(&self->link, &call->sample, &self->region, call->timeout_ms);
        } else {
            shared->tallies[judge(self, call, &reply)]++;
            shared->tallies[ANSWERED]++;
            call->id = 0;
        }
        return;
    }
    fail("a wrong answer: id %zu, which waits for no such thing, got %s", (size_t)reply.id,
         reply.outcome.message);
}

static void start(client *self, slot *call) {
    static const double timeouts_ms[] = {0, 0.05, 1, 5, LONG_TIMEOUT_MS};
    bool large = one_in(40);
    example_make(&call->sample, true, large);
    exchange_place(&call->sample, &self->region, (size_t)(call - self->slots),
                   (input_placing)random_between(0, 2));
    call->timeout_ms =
        one_in(large ? 4 : 20) ? timeouts_ms[random_between(0, COUNT_OF(timeouts_ms) - 1)] : NO_TIMEOUT;
    call->id = exchange_write(&self->link, &call->sample, &self->region, call->timeout_ms);
    call->sent_ms = now_ms();
    call->cancelled = false;
}

static void cancel(client *self, slot *call) {
    call->cancelled = true;
    call->cancel_id = wire_begin(&self->link, "cancel", 1);
    write_uint_field(&self->link.out, "id", call->id);
}

/* Returns how many slots are busy. */
static size_t fill_slots(client *self, bool may_start) {
    size_t busy = 0;
    int64_t now = now_ms();
    for (slot *call = self->slots; call < self->slots + SLOTS; call++) {
        if (may_start && !call->id && !call->cancel_id)
            start(self, call);
        if (call->id && !call->cancelled && one_in(call->sample.large ? 4 : 100))
            cancel(self, call);
        if (!call->id && !call->cancel_id)
            continue;
        busy++;
        if (now - call->sent_ms > PATIENCE_MS)
            fail("a request is lost: %s has had no answer for %d s", call->sample.method, PATIENCE_MS / 1000);
    }
    return busy;
}

static bool has_work(void) {
    return shared->tallies[ANSWERED] < shared->goal;
}

static void rest(int index) {
    for (uint64_t goal; goal = shared->goal, shared->tallies[ANSWERED] >= goal && !shared->over;
         sleep_us(20000))
        shared->rested_at[index] = goal;
}

void behave_well(int index) {
    static client self;
    wire_open(&self.link);
    self.region = wire_map(&self.link, (size_t)SLOTS * SLOT_BYTES);
    while (!shared->over) {
        for (int rounds = random_between(1, 400); fill_slots(&self, rounds > 0 && has_work()) > 0; rounds--) {
            do
                take_answer(&self);
            while (wire_has_answer(&self.link, false));
        }
        wire_unmap(&self.link, &self.region);
        self.region = wire_map(&self.link, (size_t)SLOTS * SLOT_BYTES);
        rest(index);
    }
    wire_close(&self.link);
}
