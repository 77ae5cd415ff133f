#include "engine/os.h"

#include "proto/host_limits.h"

#include <sched.h>
#include <signal.h>
#include <stdint.h>
#include <sys/mman.h>
#include <unistd.h>

enum { MAX_DEFAULT_THREADS = 16 };

unsigned os_default_threads(void) {
    unsigned cores = host_cores();
    return cores < MAX_DEFAULT_THREADS ? cores : MAX_DEFAULT_THREADS;
}

bool os_start_thread(pthread_t *thread, const char *name, void *(*run)(void *), void *argument) {
    static const int faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL};
    sigset_t blocked, before;
    sigfillset(&blocked);
    for (size_t i = 0; i < sizeof faults / sizeof faults[0]; i++)
        sigdelset(&blocked, faults[i]);
    pthread_sigmask(SIG_SETMASK, &blocked, &before);
    bool started = pthread_create(thread, NULL, run, argument) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (!started)
        return false;
    pthread_setname_np(*thread, name);
    /* The thread may work for others than its starter, whom the host may have bound to one core. */
    cpu_set_t own, first;
    if (sched_getaffinity(0, sizeof own, &own) == 0 &&
        sched_getaffinity(getpid(), sizeof first, &first) == 0) {
        CPU_OR(&own, &own, &first);
        pthread_setaffinity_np(*thread, sizeof own, &own);
    }
    return true;
}

bool os_after_fork(void (*handler)(void)) {
    return pthread_atfork(NULL, NULL, handler) == 0;
}

void os_advise_huge_pages(void *memory, size_t bytes) {
    madvise(memory, bytes, MADV_HUGEPAGE);
}

void os_discard(void *memory, size_t bytes) {
    size_t page = (size_t)getpagesize(), before = -(uintptr_t)memory % page;
    if (bytes > before)
        madvise((char *)memory + before, (bytes - before) / page * page, MADV_DONTNEED);
}

void *os_map_shared(size_t bytes) {
    void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    return memory == MAP_FAILED ? NULL : memory;
}

void os_unmap(void *memory, size_t bytes) {
    munmap(memory, bytes);
}
