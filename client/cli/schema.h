/* The operators' schemas, which the daemon publishes in `info`. */
#ifndef KILN_CLI_SCHEMA_H
#define KILN_CLI_SCHEMA_H

#include "client/cli/parameters.h"

#include <msgpack.h>

/* Both lists are empty for a method that is not an operator. */
typedef struct schema {
    msgpack_object_array parameters, results;
} schema;

/* Only the first call asks the daemon. The answer lasts as long as the process. */
outcome schema_find(const command_line *line, const char *method, schema *found);

/* Whether the schema lists `dtype` for the tensor parameter `name`. */
bool schema_takes(const schema *method, const char *name, kiln_dtype dtype);

#endif
