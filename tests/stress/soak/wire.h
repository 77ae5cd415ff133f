/* A bare connection. libkiln would send a lost request again, and so hide the loss. */
#ifndef KILN_TESTS_STRESS_SOAK_WIRE_H
#define KILN_TESTS_STRESS_SOAK_WIRE_H

#include "proto/frame.h"
#include "proto/writer.h"

#include <msgpack.h>

typedef struct wire {
    int socket;
    writer out, in;
    size_t taken; /* of `in` */
    frame_scanner scanner;
    msgpack_zone zone;
    uint64_t last_id;
} wire;

/* A reply is valid until the wire is next used. */
typedef struct answer {
    uint64_t id;
    error outcome;
    const msgpack_object *result;
} answer;

/* Returns a socket that is connected to the daemon, or -1 if nobody listens. */
int wire_dial(void);

void wire_open(wire *link);
void wire_close(wire *link);

/* Adds the start of a request to `out`, and returns its id. */
uint64_t wire_begin(wire *link, const char *method, size_t params);

/* Sends `out`, with a descriptor unless that is -1. False if the daemon has closed the connection. */
bool wire_send(wire *link, int descriptor);

/* Whether a whole reply is there. With `look`, it also reads what has arrived. */
bool wire_has_answer(wire *link, bool look);

/* Sends `out`, and waits for one reply. Fails if none comes. */
answer wire_receive(wire *link);

/* Sends a request that has to succeed, with nothing else in flight, and waits for its result. */
const msgpack_object *wire_result(wire *link);

/* These look a key up in a map, and fail the soak if it is missing. */
const msgpack_object *field(const msgpack_object *map, const char *key);
uint64_t count_field(const msgpack_object *map, const char *key);

typedef struct mapping {
    uint64_t id;
    char *data;
    size_t size;
} mapping;

/* This call needs a wire with nothing else in flight. */
mapping wire_map(wire *link, size_t size);
void wire_unmap(wire *link, const mapping *region);

#endif
