/* Puts the caller's tensors into a request: by reference from a region, else as a copy. */
#ifndef KILN_CLIENT_CORE_TENSOR_H
#define KILN_CLIENT_CORE_TENSOR_H

#include "proto/descriptor.h"

#include <kiln/kiln.h>

/* Checks a tensor without reading its data. Errors speak of the argument `name`. */
bool tensor_describe(const kiln_tensor *tensor, const char *name, descriptor *described, error *err);

/* Catches a device pointer that lies in no region, before it is copied from or to. */
bool tensor_is_on_host(const kiln_client *client, const descriptor *tensor, const char *name, error *err);

/* Writes a copy of the tensor's values: with its strides, or packed where its gaps are large. */
bool tensor_write_inline(writer *out, const descriptor *tensor, const char *name, error *err);

#endif
