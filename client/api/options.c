#include "client/api/options.h"

#include <string.h>

/* Anything larger is a struct that was never initialised, and must not be read to its claimed end. */
enum { MAX_STRUCT_BYTES = 4096 };

static const char *const backends[] = {[KILN_BACKEND_CPU] = "cpu", [KILN_BACKEND_CUDA] = "cuda"};

bool options_read(void *options, size_t known_bytes, const void *given, const char *init_macro, error *err) {
    if (!given)
        return true;
    size_t size;
    memcpy(&size, given, sizeof size);
    if (size < sizeof size || size > MAX_STRUCT_BYTES)
        return FAIL(err, KILN_BAD_ARGUMENT, "options.struct_size: found %zu; start the struct from %s", size,
                    init_macro);
    for (size_t byte = known_bytes; byte < size; byte++)
        if (((const char *)given)[byte] != 0)
            return FAIL(err, KILN_UNSUPPORTED,
                        "options: byte %zu sets an option that libkiln " KILN_VERSION
                        " does not know; upgrade the library, or leave that option as %s has it",
                        byte, init_macro);
    memcpy(options, given, size < known_bytes ? size : known_bytes);
    return true;
}

bool options_check_backend(kiln_backend backend, error *err) {
    if ((size_t)backend >= sizeof backends / sizeof *backends)
        return FAIL(err, KILN_BAD_ARGUMENT, "options.backend: found %d, expected a kiln_backend",
                    (int)backend);
    return true;
}

void options_set_backend(kiln_call *call, kiln_backend backend) {
    if (backend != KILN_BACKEND_AUTO)
        kiln_set_string(call, "backend", backends[backend]);
}

void options_set_timeout(kiln_call *call, int32_t timeout_ms) {
    if (timeout_ms != KILN_FOREVER)
        kiln_set_int(call, "timeout_ms", timeout_ms);
}

void options_set_flag(kiln_call *call, const char *name, bool value) {
    if (value)
        kiln_set_bool(call, name, true);
}

void options_set_tensor(kiln_call *call, const char *name, const kiln_tensor *tensor) {
    if (tensor)
        kiln_set_tensor(call, name, tensor);
}
