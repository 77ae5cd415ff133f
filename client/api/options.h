/* The typed calls' option structs, from programs built against an older or a newer header. */
#ifndef KILN_CLIENT_API_OPTIONS_H
#define KILN_CLIENT_API_OPTIONS_H

#include "proto/status.h"

#include <kiln/kiln.h>

/* Copies `given`, which may be NULL, over the defaults in `options`. This version knows the first
 * `known_bytes`; whatever lies past them must be zero. */
bool options_read(void *options, size_t known_bytes, const void *given, const char *init_macro, error *err);

bool options_check_backend(kiln_backend backend, error *err);

/* These leave a default out of the request: KILN_BACKEND_AUTO, KILN_FOREVER, false and NULL. */
void options_set_backend(kiln_call *call, kiln_backend backend);
void options_set_timeout(kiln_call *call, int32_t timeout_ms);
void options_set_flag(kiln_call *call, const char *name, bool value);
void options_set_tensor(kiln_call *call, const char *name, const kiln_tensor *tensor);

#endif
