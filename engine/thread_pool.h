/* The threads that the CPU backend borrows for one job. A job that finds them taken works alone: the other
 * workers are then keeping the cores busy. */
#ifndef KILN_ENGINE_THREAD_POOL_H
#define KILN_ENGINE_THREAD_POOL_H

#include "kernels/op.h"

/* `threads` counts the borrowing thread. NULL on failure. */
op_thread_pool *thread_pool_open(unsigned threads, cpu_level level);
void thread_pool_close(op_thread_pool *thread_pool);

#endif
