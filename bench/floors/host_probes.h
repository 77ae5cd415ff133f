/* What the host can do at best, with no kilnd involved. */
#ifndef KILN_BENCH_FLOORS_HOST_PROBES_H
#define KILN_BENCH_FLOORS_HOST_PROBES_H

#include <kiln/kiln.h>

/* Times `count` exchanges between two threads that poll a Unix socket. False if the system refuses a step. */
KILN_API bool probe_socket(size_t request_bytes, size_t reply_bytes, size_t count, double *microseconds);

/* One thread's best pass over that many bytes, which stay in any cache that holds them. Negative without the
 * memory. */
KILN_API double probe_read_us(size_t bytes, size_t passes);
KILN_API double probe_copy_us(size_t bytes, size_t passes);

/* The rate of one thread, in float32, with the widest vectors that the processor has. */
KILN_API double probe_multiply_adds_per_second(void);

#endif
