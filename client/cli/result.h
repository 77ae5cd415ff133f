/* A finished call's result, of any method, as a tree of values. */
#ifndef KILN_CLI_RESULT_H
#define KILN_CLI_RESULT_H

#include "client/cli/complain.h"
#include "proto/descriptor.h"

#include <kiln/kiln.h>

/* `result->data` is a map that borrows from the call. `result` holds zeros or an earlier result, and is to be
 * destroyed whatever the outcome. */
outcome result_decode(kiln_call *call, msgpack_unpacked *result);

/* The value of a map's key, or NULL unless it has that type. `map` may be NULL, or no map. */
const msgpack_object *result_field(const msgpack_object *map, const char *name, msgpack_object_type type);

/* Whether `value` is a tensor, inline and contiguous. */
bool result_tensor(const msgpack_object *value, descriptor *tensor);

#endif
