#include "client/lib/host_memory.h"

#include "client/lib/errors.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <stdint.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

bool host_memory_share(size_t size, char **data, int *memfd, error *err) {
    /* Past this limit ftruncate raises SIGXFSZ, which would end the process. */
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && size > limit.rlim_cur)
        return FAIL(err, KILN_TOO_LARGE,
                    "size: %zu bytes pass this process's limit on files; raise `ulimit -f`", size);
    *memfd = memfd_create("kiln-region", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (*memfd < 0) {
        error_from_errno(err, "memfd_create");
        return false;
    }
    if (ftruncate(*memfd, (off_t)size) == 0 &&
        fcntl(*memfd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) == 0) {
        *data = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, *memfd, 0);
        if (*data != MAP_FAILED)
            return true;
    }
    error_from_errno(err, "allocating the region");
    close(*memfd);
    return false;
}

void host_memory_free(char *data, size_t size, int memfd) {
    munmap(data, size);
    close(memfd);
}

/* Told to wake and move no waiter, the kernel only reads the word. Every sandbox lets futex through. */
bool host_memory_is_readable(const char *data) {
    uintptr_t word = (uintptr_t)data - (uintptr_t)data % sizeof(uint32_t);
    uint32_t unused = 0;
    return syscall(SYS_futex, word, FUTEX_CMP_REQUEUE_PRIVATE, 0L, 0L, &unused, 0L) >= 0 || errno != EFAULT;
}
