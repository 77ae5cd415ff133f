#include "client/core/options.h"

#include <string.h>

/* A larger struct_size means that the struct was never initialised, so it is not read to that end. */
enum { MAX_STRUCT_BYTES = 4096 };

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
