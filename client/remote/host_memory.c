#include "client/remote/host_memory.h"

#include "client/core/errors.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

/* A chunk is a multiple of every page size. */
enum { CHUNK_BYTES = 64 << 10 };

bool host_memory_share(size_t size, char **data, int *memfd, error *err) {
    /* Past this limit ftruncate raises SIGXFSZ, which would end the process. */
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && size > limit.rlim_cur)
        return FAIL(err, KILN_TOO_LARGE,
                    "size: %zu bytes pass this process's limit on files; raise `ulimit -f`", size);
    *memfd = memfd_create("kiln-region", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (*memfd < 0)
        return FAIL_ERRNO(err, "memfd_create");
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

typedef struct chunk_copies {
    char before[CHUNK_BYTES], after[CHUNK_BYTES];
} chunk_copies;

/* The files are read with pread, which unlike a mapping allocates no page for a hole. */
static bool move_chunk(char *chunk, size_t bytes, off_t offset, int from, int to, chunk_copies *copies) {
    char *before = copies->before, *after = copies->after;
    ssize_t whole = (ssize_t)bytes;
    if (pread(to, after, bytes, offset) != whole || pread(from, before, bytes, offset) != whole ||
        (memcmp(before, after, bytes) != 0 && pwrite(to, before, bytes, offset) != whole) ||
        mmap(chunk, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, to, offset) == MAP_FAILED)
        return false;
    /* What another thread stored during the copy is carried over, unless it has stored there again. */
    if (pread(from, after, bytes, offset) == whole && memcmp(before, after, bytes) != 0)
        for (size_t i = 0; i < bytes; i++)
            if (before[i] != after[i])
                __sync_bool_compare_and_swap(&chunk[i], before[i], after[i]);
    return true;
}

/* Returns the bytes that it has moved. */
static size_t move_chunks(char *data, size_t size, int from, int to, chunk_copies *copies) {
    size_t done = 0;
    for (size_t bytes; done < size; done += bytes) {
        bytes = size - done < CHUNK_BYTES ? size - done : CHUNK_BYTES;
        if (!move_chunk(data + done, bytes, (off_t)done, from, to, copies))
            break;
    }
    return done;
}

bool host_memory_move(char *data, size_t size, int *memfd, char **old_data, error *err) {
    int fresh;
    if (!host_memory_share(size, old_data, &fresh, err))
        return false;
    chunk_copies *copies = malloc(sizeof *copies);
    bool ready = copies && mmap(*old_data, size, PROT_READ, MAP_SHARED | MAP_FIXED, *memfd, 0) != MAP_FAILED;
    size_t moved = ready ? move_chunks(data, size, *memfd, fresh, copies) : 0;
    if (moved == size) {
        close(*memfd);
        *memfd = fresh;
    } else {
        error_set(err, KILN_OUT_OF_MEMORY, NO_MEMORY_FOR "moving a region");
        move_chunks(data, moved, fresh, *memfd, copies);
        host_memory_free(*old_data, size, fresh);
    }
    free(copies);
    return moved == size;
}

/* Told to wake and move no waiter, the kernel only reads the word. Every sandbox lets futex through. */
bool host_memory_is_readable(const char *data) {
    uintptr_t word = (uintptr_t)data - (uintptr_t)data % sizeof(uint32_t);
    uint32_t unused = 0;
    return syscall(SYS_futex, word, FUTEX_CMP_REQUEUE_PRIVATE, 0L, 0L, &unused, 0L) >= 0 || errno != EFAULT;
}
