/* Every call of the operating system that an embedded engine makes, beyond memory, locks, the clock,
 * proto/host_limits.h and proto/symbols.h. */
#ifndef KILN_ENGINE_OS_H
#define KILN_ENGINE_OS_H

#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>

/* The cores that this thread may run on, up to the number past which threads gain little. */
unsigned os_default_threads(void);

/* The thread takes none of the process's signals, but for those of its own faults. */
bool os_start_thread(pthread_t *thread, const char *name, void *(*run)(void *), void *argument);

/* Has `handler` called in every forked child, while that has one thread. */
bool os_after_fork(void (*handler)(void));

void os_advise_huge_pages(void *memory, size_t bytes);

/* Gives the system the whole pages within the memory, whose content is lost. */
void os_discard(void *memory, size_t bytes);

/* Zeros that a forked child shares, or NULL. */
void *os_map_shared(size_t bytes);
void os_unmap(void *memory, size_t bytes);

#endif
