/* What every fuzz target has and uses. */
#ifndef KILN_TESTS_STRESS_FUZZ_FUZZ_H
#define KILN_TESTS_STRESS_FUZZ_FUZZ_H

#include "proto/status.h"

#include <stdint.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Each target defines this, to call save_seed for each of its seeds. */
void make_seeds(void);
void save_seed(const void *bytes, size_t length);

_Noreturn void invariant_broken(const char *file, int line, const char *condition);

#define REQUIRE(condition) ((condition) ? (void)0 : invariant_broken(__FILE__, __LINE__, #condition))

/* A block of exactly this size, so that ASan sees a step past either end. */
void *exact_copy(const void *bytes, size_t length);

/* Checks that this is a failure, whose message is one line of printable ASCII and not empty. */
void require_clean_error(const error *err);

bool lies_within(const void *part, size_t part_bytes, const void *whole, size_t whole_bytes);

#endif
