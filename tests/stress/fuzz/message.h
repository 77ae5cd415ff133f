/* Decodes a target's input as kilnd and libkiln do: only what has passed the scan reaches msgpack-c. */
#ifndef KILN_TESTS_STRESS_FUZZ_MESSAGE_H
#define KILN_TESTS_STRESS_FUZZ_MESSAGE_H

#include <msgpack.h>

/* Returns the size of the first message, or 0 if there is no whole one. */
size_t message_length(const uint8_t *data, size_t size);

/* On success the caller destroys `decoded`, which points into `data`. */
bool message_decode(const uint8_t *data, size_t size, msgpack_unpacked *decoded);

#endif
