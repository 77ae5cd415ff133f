#include "client/remote/forks.h"

#include "client/core/errors.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <unistd.h>

/* Counting spares every call a getpid. Only a child writes `depth`, while it has one thread. */
static unsigned depth;
static atomic_uint made;
static bool counting;

static void count_in_child(void) {
    depth++;
}

/* This runs before and after the fork, since other threads go on meanwhile. */
static void count_in_parent(void) {
    made++;
}

static void register_handlers(void) {
    counting = pthread_atfork(count_in_parent, count_in_parent, count_in_child) == 0;
}

bool forks_start_counting(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, register_handlers);
    return counting;
}

unsigned forks_depth(void) {
    return depth;
}

unsigned forks_made(void) {
    return made;
}

static bool map_page(fork_probe *probe) {
    probe->page = mmap(NULL, 1, PROT_READ | PROT_WRITE, MAP_SHARED, probe->memfd, 0);
    return probe->page != MAP_FAILED;
}

bool fork_probe_open(fork_probe *probe, error *err) {
    *probe = (fork_probe){memfd_create("kiln-fork-probe", MFD_CLOEXEC | MFD_ALLOW_SEALING), MAP_FAILED};
    if (probe->memfd >= 0 && map_page(probe))
        return true;
    error_from_errno(err, "memfd_create");
    fork_probe_close(probe);
    return false;
}

void fork_probe_close(fork_probe *probe) {
    if (probe->memfd < 0)
        return;
    if (probe->page != MAP_FAILED)
        munmap(probe->page, 1);
    close(probe->memfd);
    probe->memfd = -1;
}

/* The kernel refuses F_SEAL_WRITE for as long as any process has a writable mapping of the file. */
bool fork_probe_finds_child(fork_probe *probe) {
    if (probe->memfd < 0)
        return true;
    munmap(probe->page, 1);
    bool found = fcntl(probe->memfd, F_ADD_SEALS, F_SEAL_WRITE) != 0;
    if (!map_page(probe)) {
        /* A sealed probe cannot be used again. */
        error unused;
        fork_probe_close(probe);
        if (!found)
            fork_probe_open(probe, &unused);
    }
    return found;
}
