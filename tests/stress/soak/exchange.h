/* Puts an example on the wire, and finds its results. */
#ifndef KILN_TESTS_STRESS_SOAK_EXCHANGE_H
#define KILN_TESTS_STRESS_SOAK_EXCHANGE_H

#include "proto/descriptor.h"
#include "tests/stress/soak/example.h"
#include "tests/stress/soak/wire.h"

/* A region has one slot for each request in flight. */
enum { SLOT_BYTES = EXAMPLE_BYTES };

#define NO_TIMEOUT (-1.0)

/* A result's place holds this value before the call, and the element after its end keeps it. */
enum { UNWRITTEN = 0x7f7f7f7f };

typedef enum input_placing { ALL_INLINE, MIXED, ALL_IN_REGION } input_placing;

/* Chooses the tensors' places in a slot, and fills them. */
void exchange_place(example *sample, const mapping *region, size_t slot, input_placing inputs);

/* Returns the request's id. */
uint64_t exchange_write(wire *link, const example *sample, const mapping *region, double timeout_ms);

/* Gives a result with `data` set, wherever it lies. Fails unless the reply puts it where it was asked for. */
descriptor exchange_find(const example_tensor *due, const msgpack_object *result, const mapping *region);

element element_at(const descriptor *tensor, int64_t index);

#endif
