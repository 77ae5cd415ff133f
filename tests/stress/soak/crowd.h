/* The client processes. */
#ifndef KILN_TESTS_STRESS_SOAK_CROWD_H
#define KILN_TESTS_STRESS_SOAK_CROWD_H

#include <stdint.h>

/* Returns once `goal` requests have been answered, and only the steady clients are left, at rest. */
void crowd_run_until(uint64_t goal);

void crowd_dismiss(void);

#endif
