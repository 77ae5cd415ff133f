#include "tests/support/mock_gpu.h"

#include <stdlib.h>
#include <string.h>

mock_gpu_state mock_gpu;

/* Never zeros, which would hide a read of what nothing wrote. */
static void *allocate(device *self, memory_kind kind, size_t bytes) {
    (void)self, (void)kind;
    void *memory;
    if ((mock_gpu.largest_allocation && bytes > mock_gpu.largest_allocation) ||
        posix_memalign(&memory, 128, bytes) != 0)
        return NULL;
    mock_gpu.live_allocations++;
    return memset(memory, 0xa5, bytes);
}

static void release(device *self, memory_kind kind, void *memory) {
    (void)self, (void)kind;
    mock_gpu.live_allocations--;
    free(memory);
}

static bool open_stream(device *self, void **stream, error *err) {
    (void)self;
    if (mock_gpu.streams_fail)
        return FAIL(err, KILN_DEVICE, "the mock has no stream");
    *stream = malloc(1);
    mock_gpu.live_streams++;
    return true;
}

static void close_stream(device *self, void *stream) {
    (void)self;
    mock_gpu.live_streams--;
    free(stream);
}

static void copy(device *self, void *stream, void *to, const void *from, size_t bytes) {
    (void)self, (void)stream;
    mock_gpu.copies++;
    memcpy(to, from, bytes);
}

static bool wait_for(device *self, void *stream, uint64_t spin_ns, error *err) {
    (void)self, (void)stream, (void)spin_ns;
    return !mock_gpu.waits_fail || FAIL(err, KILN_DEVICE, "the mock failed");
}

static bool pin(device *self, void *memory, size_t bytes) {
    (void)self, (void)memory, (void)bytes;
    mock_gpu.live_pins += !mock_gpu.pins_fail;
    return !mock_gpu.pins_fail;
}

static void unpin(device *self, void *memory) {
    (void)self, (void)memory;
    mock_gpu.live_pins--;
}

device *device_open_cuda(error *err) {
    (void)err;
    static const device_table table = {allocate, release,  open_stream, close_stream,
                                       copy,     wait_for, pin,         unpin};
    static device mock = {.table = &table,
                          .backend = BACKEND_CUDA,
                          .name = "mock",
                          .budget = {(size_t)4 << 30, (size_t)1 << 30},
                          .launch_us = 45};
    return &mock;
}
