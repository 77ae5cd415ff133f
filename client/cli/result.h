/* A finished call's result, of any method, as a tree of values. */
#ifndef KILN_CLI_RESULT_H
#define KILN_CLI_RESULT_H

#include "client/cli/complain.h"
#include "proto/descriptor.h"

#include <kiln/kiln.h>

/* `result->data` is a map that borrows from the call. Destroy `result` whatever the outcome. */
outcome result_decode(kiln_call *call, msgpack_unpacked *result);

/* Whether `value` is a tensor, inline and contiguous. */
bool result_tensor(const msgpack_object *value, descriptor *tensor);

#endif
