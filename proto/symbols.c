#include "proto/symbols.h"

#include <dlfcn.h>
#include <stddef.h>

void *find_symbol(const char *library, const char *symbol) {
    void *loaded = dlopen(library, RTLD_LAZY | RTLD_LOCAL);
    return loaded ? dlsym(loaded, symbol) : NULL;
}
