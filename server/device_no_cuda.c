/* Takes the place of device_cuda.c in a build without CUDA. */
#include "server/device.h"

device *device_open_cuda(error *err) {
    error_set(err, KILN_UNSUPPORTED, "this kilnd was built without CUDA");
    return NULL;
}
