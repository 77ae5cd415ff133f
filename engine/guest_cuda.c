/* guest.h for real GPUs. The CUDA runtime is linked statically, so its sticky state is not the host's. The
 * current context is the driver's, and so is shared. */
#include "engine/cuda_errors.h"
#include "engine/guest.h"
#include "proto/symbols.h"

#include <pthread.h>

#include <cuda.h>

/* The runtime would start CUDA to answer these. They are all NULL on a machine without a driver. */
static struct {
    __typeof__(cuPointerGetAttributes) *get_attributes;
    __typeof__(cuCtxGetCurrent) *get_context;
    __typeof__(cuCtxSetCurrent) *set_context;
    __typeof__(cuCtxGetDevice) *get_device;
} driver;

static void find_driver(void) {
    static const char library[] = "libcuda.so.1";
    *(void **)&driver.get_attributes = find_symbol(library, "cuPointerGetAttributes");
    if (!driver.get_attributes)
        return;
    *(void **)&driver.get_context = find_symbol(library, "cuCtxGetCurrent");
    *(void **)&driver.set_context = find_symbol(library, "cuCtxSetCurrent");
    *(void **)&driver.get_device = find_symbol(library, "cuCtxGetDevice");
}

static bool has_driver(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, find_driver);
    return driver.get_attributes;
}

/* The driver fails until someone has started it, and no GPU memory can exist before that. */
int guest_locate(const void *address) {
    CUpointer_attribute asked[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                                   CU_POINTER_ATTRIBUTE_DEVICE_POINTER};
    unsigned type = 0;
    int ordinal = 0;
    CUdeviceptr on_device = 0;
    if (!has_driver() || driver.get_attributes(3, asked, (void *[]){&type, &ordinal, &on_device},
                                               (uintptr_t)address) != CUDA_SUCCESS)
        return IN_PAGEABLE_MEMORY;
    if (type == CU_MEMORYTYPE_DEVICE)
        return ordinal;
    return type == CU_MEMORYTYPE_HOST && on_device == (uintptr_t)address ? IN_PINNED_MEMORY
                                                                         : IN_PAGEABLE_MEMORY;
}

size_t guest_bytes_from(const void *address) {
    CUpointer_attribute asked[] = {CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, CU_POINTER_ATTRIBUTE_RANGE_SIZE};
    CUdeviceptr start = 0;
    size_t bytes = 0;
    if (guest_locate(address) < 0 ||
        driver.get_attributes(2, asked, (void *[]){&start, &bytes}, (uintptr_t)address) != CUDA_SUCCESS)
        return 0;
    return bytes - ((uintptr_t)address - start);
}

int guest_current_gpu(void) {
    CUdevice current;
    return has_driver() && driver.get_device(&current) == CUDA_SUCCESS ? current : 0;
}

/* The context is put back as it was, even if there was none: cudaSetDevice would open one on that GPU. */
bool guest_enter(const device *gpu, guest_visit *visit, error *err) {
    CUcontext context = NULL;
    if (!has_driver() || driver.get_context(&context) != CUDA_SUCCESS)
        return FAIL(err, KILN_DEVICE,
                    "CUDA cannot be used here, as in a child that was forked after CUDA started");
    enum cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
    if (!check(cudaSetDevice(gpu->ordinal), err) || !check(cudaThreadExchangeStreamCaptureMode(&mode), err)) {
        driver.set_context(context);
        return false;
    }
    *visit = (guest_visit){context, (int)mode};
    return true;
}

void guest_leave(const guest_visit *visit) {
    enum cudaStreamCaptureMode mode = (enum cudaStreamCaptureMode)visit->capture_mode;
    succeeded(cudaThreadExchangeStreamCaptureMode(&mode));
    driver.set_context(visit->context);
}

void *guest_own_stream(void) {
    return cudaStreamPerThread; // NOLINT(performance-no-int-to-ptr)
}

bool guest_is_capturing(void *stream, bool *is_capturing, error *err) {
    enum cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
    bool asked = check(cudaStreamIsCapturing(stream, &status), err);
    *is_capturing = status != cudaStreamCaptureStatusNone;
    return asked;
}

bool guest_stream_id(void *stream, uint64_t *id) {
    unsigned long long found = 0;
    const bool asked = succeeded(cudaStreamGetId(stream, &found));
    *id = found;
    return asked;
}

static void pass_signal(cudaStream_t stream, cudaError_t status, void *context) {
    (void)stream;
    guest_signal *signal = context;
    signal->done(signal, status != cudaSuccess);
}

/* cudaLaunchHostFunc would never call back after a fault, and the waiter would hang. */
bool guest_signal_after(void *stream, guest_signal *signal, error *err) {
    return check(cudaStreamAddCallback(stream, pass_signal, signal, 0), err);
}

static void *allocate_from_pool(void *pool, size_t bytes, void *stream) {
    void *memory;
    return succeeded(cudaMallocFromPoolAsync(&memory, bytes, pool, stream)) ? memory : NULL;
}

static void release_to_pool(void *pool, void *memory, void *stream) {
    (void)pool;
    succeeded(cudaFreeAsync(memory, stream));
}

/* The pool is kiln's own, since the settings of the GPU's default pool are the host's. It must not make one
 * stream wait for another in order to reuse memory. */
bool guest_open_allocator(const device *gpu, device_allocator *allocator, error *err) {
    const struct cudaMemPoolProps properties = {
        .allocType = cudaMemAllocationTypePinned,
        .location = {.type = cudaMemLocationTypeDevice, .id = gpu->ordinal}};
    cudaMemPool_t pool;
    cudaError_t result = cudaMemPoolCreate(&pool, &properties);
    if (!succeeded(result))
        return FAIL(err, result == cudaErrorMemoryAllocation ? KILN_OUT_OF_MEMORY : KILN_UNSUPPORTED,
                    "the GPU gives no stream-ordered memory (%s); call kiln_set_allocator",
                    cudaGetErrorString(result));
    succeeded(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &(uint64_t){UINT64_MAX}));
    succeeded(cudaMemPoolSetAttribute(pool, cudaMemPoolReuseAllowInternalDependencies, &(int){0}));
    *allocator = (device_allocator){allocate_from_pool, release_to_pool, pool};
    return true;
}

void guest_close_allocator(const device_allocator *allocator) {
    succeeded(cudaMemPoolDestroy(allocator->context));
}
