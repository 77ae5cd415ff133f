/* A client that does one wrong thing after another, each on a new connection. */
#include "tests/stress/soak/exchange.h"

#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

static example sample;

static void expect_refusal(wire *link, kiln_status code, const char *what) {
    answer reply = wire_receive(link);
    if (reply.outcome.code != code && reply.outcome.code != KILN_OVERLOADED)
        fail("%s got %s, expected %s", what, reply.outcome.message, status_name(code));
}

static void write_example(wire *link, const mapping *region, input_placing inputs, bool large) {
    example_make(&sample, false, large);
    exchange_place(&sample, region, 0, inputs);
    for (size_t i = 0; !shared->clashes && i < sample.result_count; i++)
        sample.results[i].place = NULL;
    exchange_write(link, &sample, region, NO_TIMEOUT);
}

static void malformed_frame(wire *link, const mapping *region) {
    static const struct {
        const char *what, *bytes;
        kiln_status code;
    } frames[] = {
        {"a byte that is not MessagePack", "\x94\xc1", KILN_BAD_REQUEST},
        {"a message that is no request", "\x92\x01\x02", KILN_BAD_REQUEST},
        {"a claim of 4 GiB", "\x94\xc6\xff\xff\xff\xff", KILN_TOO_LARGE},
        {"a claim of 2^32 values", "\xdd\xff\xff\xff\xff", KILN_TOO_LARGE},
        {"deep nesting", "\x91\x91\x91\x91\x91\x91\x91\x91\x91\x91\x91\x91\x91\x91\x91\x91\x91\x91",
         KILN_TOO_LARGE},
    };
    (void)region;
    int chosen = random_between(0, COUNT_OF(frames) - 1);
    write_raw(&link->out, frames[chosen].bytes, strlen(frames[chosen].bytes));
    expect_refusal(link, frames[chosen].code, frames[chosen].what);
}

static void damaged_requests(wire *link, const mapping *region) {
    for (int i = 0; i < 8; i++) {
        size_t start = link->out.length;
        write_example(link, region, ALL_IN_REGION, false);
        link->out.bytes[random_between((int)start, (int)link->out.length - 1)] = (char)random_between(0, 255);
    }
    wire_send(link, -1);
    sleep_us(random_between(0, 20000));
}

static void bad_arguments(wire *link, const mapping *region) {
    mapping unknown = *region;
    unknown.id++; /* likely to be another client's */
    write_example(link, &unknown, ALL_IN_REGION, false);
    expect_refusal(link, KILN_BAD_ARGUMENT, "a region of another connection");

    example_make(&sample, false, true);
    sample.inputs[0].place = (element *)(region->data + region->size) - 1;
    exchange_write(link, &sample, region, NO_TIMEOUT);
    expect_refusal(link, KILN_BAD_ARGUMENT, "a tensor that leaves its region");

    example_make(&sample, false, true);
    sample.inputs[sample.kind == RIGHT_NMS ? 2 : 1].values[0].integer = -5;
    exchange_write(link, &sample, region, NO_TIMEOUT);
    expect_refusal(link, KILN_BAD_ARGUMENT, "a negative label");

    wire_begin(link, "no such method", 0);
    expect_refusal(link, KILN_UNKNOWN_METHOD, "an unknown method");
}

static void bad_descriptors(wire *link, const mapping *region) {
    int unsealed = memfd_create("soak", MFD_CLOEXEC);
    if (unsealed < 0 || ftruncate(unsealed, (off_t)region->size) != 0)
        fail("cannot make a memfd");
    wire_begin(link, "region.map", 1);
    write_uint_field(&link->out, "size", region->size);
    wire_send(link, unsealed);
    expect_refusal(link, KILN_BAD_ARGUMENT, "an unsealed memfd");
    for (int surplus = random_between(1, 4); surplus > 0; surplus--) {
        wire_begin(link, "info", 0);
        wire_send(link, unsealed);
    }
    close(unsealed);
}

static void stall(wire *link, const mapping *region) {
    write_example(link, region, ALL_INLINE, true);
    link->out.length = (size_t)random_between(1, (int)link->out.length - 1);
    wire_send(link, -1);
    sleep_us(random_between(0, 500000));
}

static void never_read(wire *link, const mapping *region) {
    write_example(link, region, ALL_IN_REGION, one_in(8));
    for (int copies = random_between(1, 400); copies > 0; copies--)
        if (send(link->socket, link->out.bytes, link->out.length, MSG_DONTWAIT | MSG_NOSIGNAL) < 0)
            break;
    sleep_us(random_between(0, 500000));
}

void send_bad_input(void) {
    static void (*const misdeeds[])(wire *, const mapping *) = {
        malformed_frame, damaged_requests, bad_arguments, bad_descriptors, stall, never_read};
    for (;; sleep_us(5000)) {
        wire link;
        wire_open(&link);
        mapping region = wire_map(&link, SLOT_BYTES);
        misdeeds[random_between(0, COUNT_OF(misdeeds) - 1)](&link, &region);
        shared->tallies[MISDEEDS]++;
        wire_close(&link);
        munmap(region.data, region.size);
    }
}
