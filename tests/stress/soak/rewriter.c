/* A client that changes its inputs while the daemon works on them. Any answer will do, but for one that holds
 * another client's data. */
#include "tests/stress/soak/exchange.h"

#include <math.h>

enum { SLOTS = 4 };

static void scribble(const example_tensor *input) {
    static const float odd_reals[] = {NAN, INFINITY, -INFINITY, 0};
    static const int32_t odd_integers[] = {-1, 1000, 1 << 20, INT32_MAX, INT32_MIN};
    int count = (int)layout_elements(&input->layout);
    for (int changes = 1 + count / 64; changes > 0; changes--) {
        int index = random_between(0, count - 1);
        element value = input->values[index];
        if (input->layout.dtype == KILN_F32)
            value.real = one_in(200) ? odd_reals[random_between(0, COUNT_OF(odd_reals) - 1)] : random_float();
        else if (one_in(4))
            value.integer = one_in(8) ? odd_integers[random_between(0, COUNT_OF(odd_integers) - 1)]
                                      : random_between(0, 16);
        ((volatile element *)input->place)[index].integer = value.integer;
    }
}

static void check_unmarked(const char *name, const descriptor *found, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        float magnitude = fabsf(element_at(found, i).real);
        if (magnitude >= MARK && magnitude < MARK_END)
            fail("another client's data shows: element %d of %s has the magnitude %.9g", (int)i, name,
                 magnitude);
    }
}

static void check_answer(const example *sample, const answer *reply, const mapping *region) {
    kiln_status code = reply->outcome.code;
    if (code != KILN_OK && code != KILN_BAD_ARGUMENT && code != KILN_OVERLOADED)
        fail("a rewritten %s got %s", sample->method, reply->outcome.message);
    for (size_t i = 0; code == KILN_OK && i < sample->result_count; i++) {
        descriptor found = exchange_find(&sample->results[i], reply->result, region);
        check_unmarked(sample->results[i].name, &found, layout_elements(&found.layout));
    }
}

void rewrite_regions(void) {
    static example samples[SLOTS];
    wire link;
    wire_open(&link);
    mapping region = wire_map(&link, (size_t)SLOTS * SLOT_BYTES);
    for (;; sleep_us(20000)) {
        uint64_t first_id = link.last_id + 1;
        for (size_t i = 0; i < SLOTS; i++) {
            example_make(&samples[i], false, true);
            exchange_place(&samples[i], &region, i, ALL_IN_REGION);
            exchange_write(&link, &samples[i], &region, NO_TIMEOUT);
        }
        wire_send(&link, -1);
        for (int left = SLOTS; left > 0; left--) {
            while (!wire_has_answer(&link, true)) {
                for (size_t i = 0; i < SLOTS; i++)
                    scribble(&samples[i].inputs[random_between(0, (int)samples[i].input_count - 1)]);
                sleep_us(100);
            }
            answer reply = wire_receive(&link);
            if (reply.id - first_id >= SLOTS)
                fail("a wrong answer: id %zu got %s", (size_t)reply.id, reply.outcome.message);
            check_answer(&samples[reply.id - first_id], &reply, &region);
            shared->tallies[REWRITTEN]++;
        }
        check_unmarked("the region", &(descriptor){.data = region.data},
                       (int64_t)(region.size / sizeof(element)));
    }
}
