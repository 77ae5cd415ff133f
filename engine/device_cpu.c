/* The host as a device. Its work is done by the time an entry point returns. */
#include "engine/device.h"
#include "engine/os.h"
#include "proto/host_limits.h"

#include <malloc.h>
#include <stdlib.h>
#include <string.h>

enum { ALIGNMENT = 128, HUGE_PAGE = 2 << 20 };

/* Large workspaces get huge pages, since their random reads would miss the TLB each time on small ones. */
static void *allocate(device *self, memory_kind kind, size_t bytes) {
    (void)self, (void)kind;
    void *memory;
    bool large = bytes >= (size_t)4 * HUGE_PAGE;
    if (posix_memalign(&memory, large ? HUGE_PAGE : ALIGNMENT, bytes) != 0)
        return NULL;
    if (large)
        os_advise_huge_pages(memory, bytes);
    return memory;
}

/* free alone would leave the pages in the malloc arena of whichever thread allocated them. */
static void release(device *self, memory_kind kind, void *memory) {
    (void)self, (void)kind;
    os_discard(memory, malloc_usable_size(memory));
    free(memory);
}

static bool open_stream(device *self, stream_priority priority, void **stream, error *err) {
    (void)self, (void)priority, (void)err;
    *stream = NULL;
    return true;
}

static void close_stream(device *self, void *stream) {
    (void)self, (void)stream;
}

static void copy(device *self, void *stream, void *to, const void *from, size_t bytes) {
    (void)self, (void)stream;
    memcpy(to, from, bytes);
}

static bool wait_for(device *self, void *stream, uint64_t spin_ns, error *err) {
    (void)self, (void)stream, (void)spin_ns, (void)err;
    return true;
}

device *device_open_cpu(void) {
    static const device_table table = {.allocate = allocate,
                                       .release = release,
                                       .open_stream = open_stream,
                                       .close_stream = close_stream,
                                       .copy = copy,
                                       .wait = wait_for};
    static device cpu = {.table = &table, .backend = BACKEND_CPU, .name = "cpu", .launch_us = 3};
    cpu.capacity[MEMORY_DEVICE] = cpu.capacity[MEMORY_PINNED] = host_memory_bytes();
    return &cpu;
}
