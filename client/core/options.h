/* Reads option structs, also from programs that were built against an older or a newer header. */
#ifndef KILN_CLIENT_CORE_OPTIONS_H
#define KILN_CLIENT_CORE_OPTIONS_H

#include "proto/status.h"

/* Copies `given`, which may be NULL, over the defaults in `options`. This version knows the first
 * `known_bytes`; whatever lies past them must be zero. */
bool options_read(void *options, size_t known_bytes, const void *given, const char *init_macro, error *err);

#endif
